"""The arrays of a JSON file, an element at a time and each with its line, in constant memory.

It takes NaN, as Python's own `json` does: that is what wrote the file, and what will read it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

_CHUNK = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")
_NEAR_THE_END = 16  # no token that can be cut in two is longer, but for a string
_DECODE = json.JSONDecoder().raw_decode


class Element(NamedTuple):
    key: str  # of the array in the outermost object; empty if the file is one array
    position: int  # in that array
    value: Any
    line: int
    start: int  # in characters
    end: int


class BrokenJsonError(Exception):
    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line


class Elements:
    def __init__(self, file: TextIO) -> None:
        self.keys: list[str] = []  # that were met so far, whatever their values
        self._file = file
        self._text = ""
        self._at = self._passed = self._counted = 0
        self._line = 1

    def __iter__(self) -> Iterator[Element]:
        if self._peek() == "[":
            yield from self._array("")
        else:
            for _ in self._members("{", "}"):
                if self._peek() != '"':
                    raise self._broken("Expecting property name enclosed in double quotes")
                self.keys.append(key := self._value()[0])
                self._take(":")
                if self._peek() == "[":
                    yield from self._array(key)
                else:
                    self._value()
        if self._peek():
            raise self._broken("Extra data")

    def _array(self, key: str) -> Iterator[Element]:
        for position in self._members("[", "]"):
            self._peek()
            line = self._line_at(self._at)
            value, start = self._value()
            yield Element(key, position, value, line, start, self._passed + self._at)

    def _members(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        position = 0
        while self._peek() != closing:
            if position:
                self._take(",")
            yield position
            position += 1
        self._at += 1

    def _value(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _DECODE(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = len(self._text) - error.pos < _NEAR_THE_END or "Unterminated" in error.msg
                if may_be_cut and self._read_on():
                    continue
                self._at = error.pos
                raise self._broken(error.msg.removesuffix(" at")) from None
            except (RecursionError, ValueError) as error:  # too deep, or a number of too many digits
                raise self._broken(str(error)) from None
            if len(self._text) - end >= _NEAR_THE_END or not self._read_on():
                start, self._at = self._passed + self._at, end
                return value, start

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._broken(f"Expecting '{mark}'" if self._peek() else "Unexpected end of file")
        self._at += 1

    def _peek(self) -> str:
        """Moves to the next character that is no space. Empty at the end."""
        while (mark := self._text[self._at : self._at + 1]) in " \t\r\n":
            if mark:
                self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            elif not self._read_on():
                break
        return mark

    def _read_on(self) -> bool:
        """At least doubles what is held, so that a huge value is parsed only a few times over."""
        if not (more := self._file.read(max(_CHUNK, len(self._text) - self._at))):
            return False
        self._line_at(self._at)
        self._text = self._text[self._at :] + more
        self._passed += self._at
        self._at = self._counted = 0
        return True

    def _line_at(self, position: int) -> int:
        self._line += self._text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _broken(self, reason: str) -> BrokenJsonError:
        return BrokenJsonError(f"{reason} (char {self._passed + self._at})", self._line_at(self._at))

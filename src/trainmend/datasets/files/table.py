"""CSV with any usual delimiter. A quote that is never closed costs one line, and not all that follow."""

import csv
import re
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from trainmend.datasets.files.text import open_text

_DELIMITERS = ("\t", ",", ";", "|")
_SAMPLED_ROWS = 200
_LONGEST_FIELD = 2**31 - 1
_BLANK = re.compile(r"[\s\ufeff\x1a]*")


class Row(NamedTuple):
    line: int
    last_line: int
    fields: list[str]
    is_misquoted: bool = False


class Dialect(NamedTuple):
    delimiter: str
    width: int
    agreement: float  # the share of the rows that have that many fields


def sniff(path: str) -> Dialect:
    """The delimiter that cuts the most rows alike. Text is full of commas, so a tab wins a tie."""
    dialects = []
    for delimiter in _DELIMITERS:
        with closing(_rows(path, delimiter, None)) as sampled:
            widths = [len(row.fields) for row in islice(sampled, _SAMPLED_ROWS)]
        for width, count in Counter(widths).most_common(1):
            if width > 1:
                dialects.append(Dialect(delimiter, width, count / len(widths)))
    likely = [dialect for dialect in dialects if dialect.agreement >= 0.5]
    if likely and likely[0].delimiter == "\t":
        return likely[0]
    return max(likely, key=lambda dialect: dialect.agreement, default=Dialect(",", 1, 0.0))


def rows(path: str, dialect: Dialect) -> Iterator[Row]:
    return _rows(path, dialect.delimiter, dialect.width)


def _rows(path: str, delimiter: str, width: int | None) -> Generator[Row, None, None]:
    limit = csv.field_size_limit(_LONGEST_FIELD)
    try:
        with open_text(path) as file:
            lines = _Lines(iter(file))
            while line := lines.begin():
                if '"' in line:
                    row = _quoted(lines, line, delimiter, width)
                else:
                    row = Row(lines.number, lines.number, line.rstrip("\r\n").split(delimiter))
                if not all(map(_BLANK.fullmatch, row.fields)):
                    yield row
    finally:
        csv.field_size_limit(limit)


def _quoted(lines: "_Lines", line: str, delimiter: str, width: int | None) -> Row:
    first = lines.number
    try:
        fields = next(csv.reader(lines.onward(line), delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        pass
    else:
        if width in (None, len(fields)) or (lines.number == first and delimiter != "\t"):
            return Row(first, lines.number, fields)
    lines.go_back()
    bare = line.rstrip("\r\n").split(delimiter)
    if delimiter == "\t":  # such files seldom quote, so their quotes are the text's own
        return Row(first, first, bare)
    is_closed = line.count('"') % 2 == 0  # as in `"Hello" he said`, which readers let pass
    return Row(first, first, bare, is_misquoted=not is_closed)


class _Lines:
    """Lines that can be read again, back to the one on which a row began."""

    def __init__(self, source: Iterator[str]) -> None:
        self.number = 0
        self._source = source
        self._again: deque[str] = deque()
        self._taken: list[str] = []

    def begin(self) -> str:
        self._taken.clear()
        return self._next()

    def onward(self, first: str) -> Iterator[str]:
        yield first
        while line := self._next():
            self._taken.append(line)
            yield line

    def go_back(self) -> None:
        self._again.extendleft(reversed(self._taken))
        self.number -= len(self._taken)
        self._taken.clear()

    def _next(self) -> str:
        line = self._again.popleft() if self._again else next(self._source, "")
        self.number += bool(line)
        return line

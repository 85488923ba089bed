"""A log as a series of overlapping pages, and the records in them.

Nothing here splits a log into lines, because a pasted log may have lost its newlines and a 1 GB log may be
one line. A *record* is what was a line when it was printed: it ends at a newline, or at a seam, the visible
start of the next record. Records are found only around the places where something matched.
"""

import re
from collections.abc import Iterable, Iterator

from trainmend.facts import Source
from trainmend.logs.cleaning import RANK_TAG, clean, rank_in_name, split_prefix

MARGIN = 4000  # how far a match may look before and behind itself
_EXCERPT = 220
_SEAM = re.compile(
    r"(?<=\s)(?:"
    r"(?<!\[INFO )\[?\d{4}-\d\d-\d\d[T ]\d\d:"
    r"|[IWEF]\d{4} \d\d:\d\d|\[(?:INFO|WARNING|ERROR|CRITICAL)\b|\[rank\d"
    r"|WARNING:|File \"|Traceback \(|\*\*\* |@ +0x|\[Hint:|During handling|The above exception"
    r"|(?:\w{1,30}\.){0,5}[A-Z]\w{1,40}(?:Error|Exception): |/\S{1,200}\.py:\d{1,6}: "
    r")"
)


class Page:
    """A stretch of one log. It owns `text[start:stop]`; the rest is margin shared with its neighbours."""

    def __init__(self, name: str, text: str, start: int, stop: int, offset: int, line: int) -> None:
        self.name, self.text, self.start, self.stop = name, text, start, stop
        self.offset = offset  # of text[0] in the log
        self._file_rank = rank_in_name(name)
        self._counted = (0, line)

    def source(self, position: int) -> Source:
        """Cite the record that holds `position`."""
        start, stop = self.record(position)
        if position - start > _EXCERPT // 2 and stop - start > _EXCERPT:
            start = self.text.find(" ", position - _EXCERPT // 4, position) + 1 or position
        if stop - start > _EXCERPT:
            last_space = self.text.rfind(" ", start + _EXCERPT * 3 // 4, start + _EXCERPT)
            stop = last_space if last_space > 0 else start + _EXCERPT
        excerpt = self.text[start:stop].strip()
        return Source(self.name, self.line(position), excerpt, self.offset + position, self.rank(position))

    def record(self, position: int) -> tuple[int, int]:
        """The bounds of the record that holds `position`."""
        start, stop = self.line_start(position), self.line_stop(position)
        for seam in _SEAM.finditer(self.text, max(start, position - 2 * _EXCERPT), stop):
            if seam.start() > position:
                return start, seam.start()
            start = seam.start()
        return start, stop

    def line_start(self, position: int) -> int:
        floor = max(0, position - MARGIN // 4)
        return (
            max(self.text.rfind("\n", floor, position), self.text.rfind("\r", floor, position), floor - 1) + 1
        )

    def line_stop(self, position: int) -> int:
        ceiling = min(len(self.text), position + MARGIN // 4)
        ends = (self.text.find(end, position, ceiling) for end in "\n\r")
        return min((end for end in ends if end >= 0), default=ceiling)

    def line(self, position: int) -> int:
        # Counting from the last answer keeps a page with many matches linear.
        known, line = self._counted
        line += self.text.count("\n", known, position) - self.text.count("\n", position, known)
        self._counted = (position, line)
        return line

    def rank(self, position: int) -> int | None:
        before = self.text[self.line_start(position) : position]
        if tags := RANK_TAG.findall(before):
            return int(tags[-1])
        rank, _ = split_prefix(before)
        return self._file_rank if rank is None else rank


def paginate(name: str, blocks: Iterable[str]) -> Iterator[Page]:
    text, start, offset, line = "", 0, 0, 1
    for block in blocks:
        if len(text) - start > 2 * MARGIN:
            stop = len(text) - MARGIN
            yield Page(name, text, start, stop, offset, line)
            dropped = stop - MARGIN
            line += text.count("\n", 0, dropped)
            text, start, offset = text[dropped:], MARGIN, offset + dropped
        text += clean(block)
    yield Page(name, text, start, len(text), offset, line)

"""Tells a list of files from other text, and reads each of its lines as a path and a value."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from string import digits
from typing import NamedTuple

from trainmend.datasets.files.disk import parent
from trainmend.datasets.files.locating import Locator, locate, spread
from trainmend.datasets.files.text import first_lines, numbered_lines
from trainmend.datasets.formats.labels import (
    TEXT_COLUMN,
    label_column,
    whole_number,
)
from trainmend.datasets.formats.list_lines import Cut, cuts, fields, is_header, names_a_file
from trainmend.datasets.model import Part
from trainmend.datasets.reading import Reading

_PEEK = 50
_MOST_TITLE_LINES = 5
_MANY = 10


def is_list(path: str) -> bool:
    lines = first_lines(path, _PEEK)
    heads = fields(lines[0]) if lines else []
    if heads[1:] and any(map(TEXT_COLUMN.fullmatch, heads)) and not names_a_file(lines[0]):
        return False  # it holds records, whose text may mention a file
    named = sum(
        (names_a_file(line) or names_a_file(line.rstrip(digits))) and not line.startswith("{")
        for line in lines
    )
    return named >= max(1, (len(lines) - _MOST_TITLE_LINES) / 2)


def is_list_of_stems(reading: Reading, path: str) -> bool:
    """Such as Kaggle's, whose first column is an image's name without its extension."""
    probes = [
        [cut.path for cut in islice(cuts(line, by_extension=False), 1)] for line in first_lines(path, _PEEK)
    ]
    first = Locator(reading.disk, reading.image_root or parent(path), adds_extension=True)
    locator = locate(first, path, probes, is_told=bool(reading.image_root)).locator
    return 2 * sum(any(map(locator.find, names)) for names in probes) >= max(len(probes), 1)


class Entry(NamedTuple):
    line: int
    text: str
    image: str | None  # None if the line names no file
    value: str


class ListFile:
    def __init__(self, reading: Reading, part: Part) -> None:
        self.lines = [
            (number, line)
            for number, line in numbered_lines(part.path)
            if line[0] != "#" or line[1:2].strip()
        ]
        self.by_extension = is_list(part.path) or not is_list_of_stems(reading, part.path)
        sampled = [list(cuts(line, by_extension=self.by_extension)) for _, line in spread(self.lines)]
        probes = [[cut.path for cut in options] for options in sampled if options]
        self.locator = reading.locator(part, probes, adds_extension=not self.by_extension)
        found = (next((cut for cut in options if self.locator.find(cut.path)), None) for options in sampled)
        leads = Counter(len(fields(cut.before)) for cut in found if cut)
        self.lead = max(leads, key=leads.__getitem__, default=0)  # the number of fields before the path
        self.header = self._take_header()
        firsts = [cut.before for _, line in self.lines[:_PEEK] if (cut := self._cut(line)[0])]
        numbers = [whole_number(first.strip()) for first in firsts]
        counts_up = any(numbers == [*range(start, start + len(numbers))] for start in (0, 1))
        self.is_numbered = len(numbers) > _MANY and counts_up  # so they are no labels
        self.column = label_column(self.header) if len(self.header) > 2 else None

    def _take_header(self) -> list[str]:
        """With the titles above it. Any other line at the top is a sample, or a broken one."""
        header, taken = [], 0
        for count, (_, line) in enumerate(self.lines[:_MOST_TITLE_LINES], 1):
            if self._cut(line)[1 if self.by_extension else 2]:
                break
            if is_header(line):
                header, taken = fields(line), count
        del self.lines[:taken]
        return header

    def _cut(self, line: str) -> tuple[Cut | None, str | None, bool]:
        """The cut whose path exists, or else the likeliest; its path; and whether that exists."""
        likeliest = None
        for cut in cuts(line, by_extension=self.by_extension):
            if (len(fields(cut.before)) if cut.before else 0) == self.lead:
                if found := self.locator.find(cut.path):
                    return cut, found, True
                likeliest = likeliest or cut
        if not likeliest or line.startswith("#"):
            return None, None, False
        return likeliest, self.locator.expected(likeliest.path), False

    def entries(self, lines: Sequence[tuple[int, str]]) -> Iterator[Entry]:
        for number, line in lines:
            cut, image, _ = self._cut(line)
            if cut or not line.startswith("#"):
                yield Entry(number, line, image, self._value(cut) if cut else "")

    def _value(self, cut: Cut) -> str:
        if self.column is not None:
            cells = [*fields(cut.before), cut.path, *fields(cut.after)]
            return cells[self.column] if self.column < len(cells) else ""
        is_index = self.is_numbered or (self.header[:1] and label_column(self.header[:1]) is None)
        return (cut.after or ("" if is_index else cut.before)).strip("\"' ")

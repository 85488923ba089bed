"""Cuts a line of a list into a path and the rest, though the path may hold the separator too."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from trainmend.datasets.files.disk import IMAGE_SUFFIXES, OTHER_MEDIA

_SEPARATOR = re.compile(r"[\s,;，|]+")
_STRONG_SEPARATOR = re.compile(r"[\t,;，|]")
_EXTENSION = re.compile(
    "(?i)(?:"
    + "|".join(map(re.escape, sorted(IMAGE_SUFFIXES | OTHER_MEDIA)))
    + r""")(?=["']?(?:[\s,;，|]|$))"""
)
_WORDS = re.compile(r"[^\W\d][\w :()（）#%-]*")
_COLUMN = re.compile(
    r"(?i)path|file|image|img|name|label|class|target|categor|mask|(?<![a-z])id|图|路径|文件|标签|类"
)
_EDGES = " \t,;，|\u3000\xa0"
_QUOTES = "\"' "
_MOST_CUTS = 6


class Cut(NamedTuple):
    before: str
    path: str
    after: str


def names_a_file(line: str) -> bool:
    return bool(_EXTENSION.search(line)) and "://" not in line


def is_header(line: str) -> bool:
    cells = [cell for cell in fields(line.lstrip("#")) if cell]
    if cells[1:] and cells == list(map(str, range(len(cells)))):  # as pandas names columns
        return bool(_STRONG_SEPARATOR.search(line))
    if not all(map(_WORDS.fullmatch, cells)):
        return False
    known = sum(bool(_COLUMN.search(cell)) for cell in cells)
    return 2 * known >= len(cells) or bool(cells[1:] and _STRONG_SEPARATOR.search(line))


def cuts(line: str, *, by_extension: bool = True) -> Iterator[Cut]:
    """The likeliest first."""
    if by_extension:
        ends = (match.end() for match in _EXTENSION.finditer(line))
    else:
        ends = (match.start() for match in _SEPARATOR.finditer(line + " "))
    for end in islice(ends, _MOST_CUTS):
        after = line[end:].removeprefix('"').removeprefix("'").strip(_EDGES)
        yield Cut("", line[:end].strip(_QUOTES), after)
        for match in islice(_SEPARATOR.finditer(line, 0, end), _MOST_CUTS):
            yield Cut(line[: match.start()] or " ", line[match.end() : end].strip(_QUOTES), after)


def fields(text: str) -> list[str]:
    """Spaces part fields only where nothing else does."""
    if not text:
        return []
    if not (separator := _STRONG_SEPARATOR.search(text)):
        return [text.strip('"')] if text.startswith('"') else text.split() or [""]
    try:
        return [
            field.strip() for field in next(csv.reader([text], delimiter=separator[0], skipinitialspace=True))
        ]
    except csv.Error:
        return [text]

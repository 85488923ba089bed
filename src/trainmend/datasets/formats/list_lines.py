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
_EDGES = " \t,;，|\u3000\xa0"
_QUOTES = "\"' "
_MOST_CUTS = 6


class Cut(NamedTuple):
    before: str
    path: str
    after: str


def names_a_file(line: str) -> bool:
    return bool(_EXTENSION.search(line)) and "://" not in line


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

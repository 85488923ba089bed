"""Finds the folder from which a file's paths start, by which of them exist."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, TypeVar

from trainmend.datasets.files.disk import Disk, parent
from trainmend.datasets.files.names import meaning, split_of_file

Item = TypeVar("Item")

_PROBES = 40
_MOST_FOLDERS = 200
_DEEPEST = 3
_MOST_STRIPPED = 8
# A short GBK name can be valid UTF-8 too, and unzip leaves GBK bytes in the names of files.
_RECODINGS = (("utf-8", "gb18030"), ("gb18030", "utf-8"), ("utf-8", "cp1252"), ("gb18030", "cp1252"))


@dataclass(frozen=True)
class Locator:
    disk: Disk
    root: str
    stripped: int = 0  # leading folders of each path, which are those of another layout
    adds_extension: bool = False

    def find(self, name: str) -> str | None:
        for spelling in _spellings(name):
            path = self.expected(spelling)
            if self.adds_extension:
                folder, stem = os.path.split(path)
                path = self.disk.by_stem(folder or ".").get(stem, path)
            if self.disk.has(path):
                return path
        return None

    def path(self, name: str) -> str:
        return self.find(name) or self.expected(name)

    def expected(self, name: str) -> str:
        name = name.replace("\\", "/")
        if self.stripped:
            name = name.removeprefix("./").split("/", self.stripped)[-1]
        return os.path.normpath(os.path.join(self.root, name))


class Located(NamedTuple):
    locator: Locator
    rival: str | None = None  # a root that fits just as well


def spread(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // _PROBES)]


def locate(first: Locator, file: str, probes: Sequence[Sequence[str]], *, is_told: bool) -> Located:
    """Each probe is the names that one entry of `file` might mean. `first` starts where it likeliest does."""

    def hits(locator: Locator) -> int:
        return sum(any(map(locator.find, names)) for names in probes)

    if hits(first) == len(probes):
        return Located(first)
    near = [first.root] if is_told else [first.root, parent(first.root), parent(parent(first.root)), "."]
    top = first.root
    if not is_told and meaning(os.path.basename(os.path.abspath(top))).role in ("annotations", "lists"):
        top = parent(top)
    below = [folder for folder in islice(_descendants(first.disk, top), _MOST_FOLDERS) if folder not in near]
    if located := _best(
        first, near, below, hits, lambda folder: _fitness(os.path.relpath(folder, top), file)
    ):
        return located
    # An absolute path that is wrong is wrong for the job too, unless the job is told the root as we are.
    if is_told or not any(_is_absolute(names[0]) for names in probes if names):
        for stripped in range(1, _MOST_STRIPPED):
            if hits(shorter := replace(first, stripped=stripped)) * 2 > len(probes):
                return Located(shorter)
    return Located(replace(first, root=top))


def _best(
    first: Locator,
    near: list[str],
    below: list[str],
    hits: Callable[[Locator], int],
    fitness: Callable[[str], int],
) -> Located | None:
    """Splits often number their files alike, so a folder's name outweighs a few more hits."""
    found = {root: hits(replace(first, root=root)) for root in dict.fromkeys([*near, *below])}
    most = max(found.values())
    if not most:
        return None
    scores = {
        root: (4 if root in near else fitness(root), count)
        for root, count in found.items()
        if count * 3 >= most
    }
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    rivals = (
        root
        for root in others
        if best not in near and scores[root] == scores[best] and not os.path.samefile(root, best)
    )
    return Located(replace(first, root=best), next(rivals, None))


def _fitness(folder: str, file: str) -> int:
    split, role, _ = meaning(folder)
    wanted = split_of_file(file)
    by_split = 0 if not (split and wanted) else 2 if split == wanted else -4
    return by_split + {"images": 1, "annotations": -2}.get(role, 0)


def _descendants(disk: Disk, top: str) -> Iterator[str]:
    level = [top]
    for _ in range(_DEEPEST):
        inner: list[str] = []
        for folder in level:
            found = [path for path in disk.folders(folder) if not _leads_up(path)]
            yield from found
            inner += found
        level = inner


def _leads_up(folder: str) -> bool:
    if not os.path.islink(folder):
        return False
    here, there = (os.path.join(os.path.realpath(path), "") for path in (parent(folder), folder))
    return here.startswith(there)


def _spellings(name: str) -> Iterator[str]:
    yield name
    if name.startswith(("/", "\\")):  # some loaders add it to their root as text
        yield name.lstrip("/\\")
    if not name.isascii():
        for ours, theirs in _RECODINGS:
            with suppress(UnicodeError):
                yield name.encode(ours, "surrogateescape").decode(theirs, "surrogateescape")


def _is_absolute(name: str) -> bool:
    return name.startswith(("/", "\\")) or name[1:2] == ":"

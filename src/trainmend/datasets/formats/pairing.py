"""Pairs images with annotation files of the same name, whichever way the folders are nested.

`images/train` goes with `labels/train`, `train/images` with `train/masks`, `JPEGImages` with `Annotations`,
and any folder with itself: what is left of the two paths, without their roles, is the same.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from trainmend.datasets.files.disk import IMAGE_SUFFIXES, join, stem
from trainmend.datasets.files.names import Meaning, meaning
from trainmend.datasets.model import Part, Place, Split
from trainmend.datasets.reading import Reading
from trainmend.language import Text

# Given a folder's meaning and a file's name: the stem of the image that it annotates, if it is an annotation.
Annotates = Callable[[Meaning, str], str | None]

_NO_IMAGE = Text("no image has this name", "没有同名的图片")


class Pair(NamedTuple):
    split: Split
    image: str
    annotation: str | None


class Paired(NamedTuple):
    pairs: list[Pair]
    orphans: list[str]

    @property
    def is_convincing(self) -> bool:
        found = sum(pair.annotation is not None for pair in self.pairs)
        return found >= max(1, len(self.orphans))


class _File(NamedTuple):
    folder: Meaning
    stem: str
    path: str

    @property
    def key(self) -> object:
        return self.folder.split, self.folder.rest, self.stem


def pair_up(reading: Reading, root: str, annotates: Annotates, *, from_any_folder: bool = True) -> Paired:
    images, annotations = _files(reading, root, annotates)
    by_key = {file.key: file for file in annotations}
    found = {image.path: by_key[image.key] for image in images if image.key in by_key}
    keys = {file.key for file in found.values()}
    left: dict[str, list[_File]] = defaultdict(list)
    for file in by_key.values():
        if file.key not in keys:
            left[file.stem].append(file)
    for image in images:  # the folders are nested unalike, or have names that say nothing
        if image.path not in found and (from_any_folder or image.folder.role == "images"):
            for file in left.get(image.stem, ()):
                if len({file.folder.split, image.folder.split} - {""}) < 2:
                    found[image.path] = file
                    left[image.stem].remove(file)
                    break
    annotated = {image.folder for image in images if image.path in found}
    pairs = []
    for image in images:
        annotation = found.get(image.path)
        if image.folder in annotated or image.folder.role == "images":  # other pictures are plots or previews
            split = image.folder.split or (annotation.folder.split if annotation else "")
            pairs.append(Pair(split, image.path, annotation.path if annotation else None))
    return Paired(pairs, [file.path for files in left.values() for file in files])


def by_split(root: str, pairs: list[Pair]) -> list[tuple[Part, list[Pair]]]:
    splits: dict[Split, list[Pair]] = defaultdict(list)
    for pair in pairs:
        splits[pair.split].append(pair)
    return [(Part(root, split, "folder"), members) for split, members in splits.items()]


def is_unlabelled(part: Part, pairs: list[Pair]) -> bool:
    """A test split often comes without its answers."""
    return part.split == "test" and not any(pair.annotation for pair in pairs)


def report_orphans(reading: Reading, orphans: list[str]) -> None:
    for path in orphans:
        reading.findings.add("no-image", Place(path), _NO_IMAGE)


def _files(reading: Reading, root: str, annotates: Annotates) -> tuple[list[_File], list[_File]]:
    folders: dict[str, tuple[str, Meaning]] = {}
    for top in filter(None, (root, reading.image_root)):
        for folder in reading.tree(top):
            said = meaning(os.path.relpath(folder, top))
            said = said if top == root else said._replace(role="images")
            folders.setdefault(os.path.abspath(folder), (folder, said))
    annotations = [
        _File(said, annotated, join(folder, name))
        for folder, said in folders.values()
        for name in reading.disk.listing(folder).files
        if (annotated := annotates(said, name)) is not None
    ]
    if not annotations:
        return [], []
    taken = {file.path for file in annotations}
    images = [
        _File(said, stem(path).removesuffix("_leftImg8bit"), path)
        for folder, said in folders.values()
        for path in reading.disk.files(folder, *IMAGE_SUFFIXES)
        if path not in taken
    ]
    return [image for image in images if image.folder.role != "annotations"] or images, annotations

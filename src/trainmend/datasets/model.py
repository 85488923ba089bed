"""A data set, whatever its format. Readers fill it in, and rules judge it."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from trainmend.datasets.images.picture import Picture

Label = int | str
Corners = tuple[float, float, float, float]  # left, top, right, bottom
Notation = Literal["corners", "corner-and-size", "centre-and-size"]  # the last is in fractions of the image
Split = Literal["train", "val", "test", ""]


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(slots=True, eq=False)
class Sample:
    """There may be millions, so it holds no container of its own."""

    file: str  # that lists it, or else the image
    line: int | None = None
    image: str | None = None
    key: int = 0  # its last line in a file of lines, or its position in a JSON array
    label: Label | None = None
    annotation: str | None = None  # the file of its own that has its boxes
    mask: str | None = None
    size: tuple[float, float] | None = None  # as annotated
    size_line: int | None = None  # in `annotation`
    targets: int | None = None  # None where every sample has one, or none is meant to
    picture: Picture | None = None
    mask_picture: Picture | None = None
    fingerprint: int | None = None  # of a text
    is_bad: bool = False

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)

    @property
    def size_place(self) -> Place:
        return Place(self.annotation, self.size_line) if self.annotation else self.place

    def take_picture(self, picture: Picture | None) -> None:
        self.picture = picture or _CRASHED

    def take_mask_picture(self, picture: Picture | None) -> None:
        self.mask_picture = picture or _CRASHED


_CRASHED = Picture(flaw="damaged", detail="the decoder crashed")


class Box(NamedTuple):
    sample: Sample
    label: Label
    numbers: tuple[float, float, float, float]  # as written, in its data set's notation
    line: int
    key: int = -1  # its position in a JSON array, if it can be dropped alone
    name: Label | None = None  # its id

    @property
    def place(self) -> Place:
        return Place(self.sample.annotation or self.sample.file, self.line)


class Boxes:
    """Held in columns: as objects, the boxes of a large COCO file would take gigabytes."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.labels: list[Label] = []
        self._names: list[Label | None] = []
        self._numbers = array("d")
        self._lines, self._keys = array("i"), array("i")

    def add(self, box: Box) -> None:
        sample, label, numbers, line, key, name = box
        self.samples.append(sample)
        self.labels.append(label)
        self._numbers.extend(numbers)
        self._lines.append(line)
        self._keys.append(key)
        self._names.append(name)

    def __iter__(self) -> Iterator[Box]:
        numbers = iter(self._numbers)
        fours = zip(numbers, numbers, numbers, numbers, strict=True)
        columns = zip(self.samples, self.labels, fours, self._lines, self._keys, self._names, strict=True)
        return map(Box._make, columns)


class Class(NamedTuple):
    name: str
    place: Place
    is_optional: bool = False  # no sample is expected to have it, as with the background


@dataclass(frozen=True)
class Classes:
    """The labels that may occur, and the file or folder that says so."""

    by_label: dict[Label, Class]
    source: str
    is_indexed: bool = True  # whether labels count from 0, or are ids of the file's choosing


@dataclass(eq=False)
class Part:
    """The samples of one list, annotation file or folder."""

    path: str
    split: Split
    form: Literal["lines", "json", "folder"]  # a clean copy of a folder is a new list
    samples: list[Sample] = field(default_factory=list)
    boxes: Boxes = field(default_factory=Boxes)
    notation: Notation = "corners"
    classes: Classes | None = None
    root: str | None = None  # from which its paths start, if it lists any
    dropped: dict[str, set[int]] = field(default_factory=dict)  # bad elements, by their JSON array
    owners: list[Sample | None] = field(default_factory=list)  # of each annotation in a JSON array
    polygons: list[tuple[Box, int]] = field(default_factory=list)  # the first few, and their points
    is_whole: bool = True  # whether the file could be read to its end

    def drop(self, array: str, position: int) -> None:
        self.dropped.setdefault(array, set()).add(position)


@dataclass
class Dataset:
    format: str
    parts: list[Part]
    expects_splits: bool = True  # a file given alone says nothing of the others
    path: str = ""  # of its folder, or of the file that names its splits
    settings: dict[object, object] = field(default_factory=dict)  # all that such a file holds

    @property
    def training(self) -> list[Part]:
        for split in ("train", ""):
            if parts := [part for part in self.parts if part.split == split]:
                return parts
        return self.parts


def corners(box: Box, notation: Notation, size: tuple[float, float]) -> Corners:
    """In pixels, for an image of this size."""
    a, b, c, d = box.numbers
    if notation == "corners":
        return a, b, c, d
    if notation == "corner-and-size":
        return a, b, a + c, b + d
    width, height = size
    return (a - c / 2) * width, (b - d / 2) * height, (a + c / 2) * width, (b + d / 2) * height

"""Lists of files. After each path comes a label, a mask, a VOC file, or nothing, as for YOLO."""

from collections import Counter
from typing import Literal

from trainmend.datasets.files.disk import is_image, parent, suffix
from trainmend.datasets.files.locating import spread
from trainmend.datasets.files.names import split_of_file
from trainmend.datasets.findings import MISSING, quote
from trainmend.datasets.formats import voc
from trainmend.datasets.formats.labels import (
    are_mostly,
    classes_near,
    label_column,
    whole_number,
)
from trainmend.datasets.formats.list_files import ListFile
from trainmend.datasets.formats.list_lines import fields
from trainmend.datasets.formats.yolo_labels import LabelFolders, read_labels
from trainmend.datasets.model import Dataset, Part, Place, Sample, Split
from trainmend.datasets.reading import Reading
from trainmend.language import Text

Holds = Literal["nothing", "mask", "xml", "txt", "number", "name", "more"]

_FORMATS = {"mask": "masks", "xml": "voc", "txt": "yolo"}
_NO_VALUE = ("none", "nan", "null", "n/a")
_BOX_COLUMNS = frozenset({"xmin", "x_min", "x1", "bbox"})
_NO_PATH = Text("names no file: {line}", "没有文件路径：{line}")
_EXPECTED: dict[Holds, Text] = {
    "mask": Text("expected a mask after the path: {line}", "路径后应为掩码文件：{line}"),
    "xml": Text("expected an XML file after the path: {line}", "路径后应为 XML 文件：{line}"),
    "txt": Text("expected a label file after the path: {line}", "路径后应为标签文件：{line}"),
    "number": Text("expected a path and one whole number: {line}", "应为路径和一个整数：{line}"),
    "name": Text("has no label: {line}", "没有标签：{line}"),
    "more": Text("has nothing after the path: {line}", "路径后没有内容：{line}"),
}
_NO_LABELS = Text(
    "{file} gives no labels, so only the files were checked.", "{file} 没有给出标签，因此只检查了文件。"
)
_ONLY_PATHS = Text("lists only paths", "只列出了路径")
_HAS_BOXES = Text("The boxes in {file} were not checked.", "{file} 中的标注框未检查。")
_NOT_JUDGED = Text(
    "What follows the paths in {file} is not one class, so only the files were checked.",
    "{file} 中路径之后的内容不是单个类别，因此只检查了文件。",
)


def read(reading: Reading, paths: list[str]) -> Dataset:
    labels = LabelFolders(reading.disk)
    lists = [_List(reading, path, split_of_file(path), labels) for path in paths]
    holds = [found.holds() for found in lists]
    labelled: Holds = next((held for held in holds if held != "nothing"), "nothing")
    for found, held in zip(lists, holds, strict=True):
        found.read(labelled if held == "nothing" and found.part.split != "test" else held)
    if "txt" in holds and len(paths) > 1:
        labels.report_orphans(reading)
    for found in lists:
        folders = [parent(found.part.path), found.part.root, *labels.by_images.values()]
        found.part.classes = classes_near(reading.disk, folders if "txt" in holds else folders[:2])
    name = next((_FORMATS[held] for held in holds if held in _FORMATS), "list")
    return Dataset(name, [found.part for found in lists])


def read_yolo_list(
    reading: Reading, path: str, split: Split, labels: LabelFolders, keypoints: int | None
) -> Part:
    found = _List(reading, path, split, labels, keypoints)
    found.read(found.holds() if split == "test" else "txt")
    return found.part


class _List:
    def __init__(
        self, reading: Reading, path: str, split: Split, labels: LabelFolders, keypoints: int | None = None
    ) -> None:
        self.reading, self.labels, self.keypoints = reading, labels, keypoints
        self.part = Part(path, split, "lines")
        self.file = ListFile(reading, self.part)

    def read(self, holds: Holds) -> None:
        if holds == "more":
            self.reading.findings.note(_NOT_JUDGED.fill(file=self.part.path))
        elif holds == "nothing" and self.part.split != "test" and self.file.lines:
            if self.part.split:
                self.reading.findings.add("no-labels", Place(self.part.path), _ONLY_PATHS)
            else:
                self.reading.findings.note(_NO_LABELS.fill(file=self.part.path))
        elif _BOX_COLUMNS.intersection(map(str.lower, self.file.header)):
            self.reading.findings.note(_HAS_BOXES.fill(file=self.part.path))
        for entry in self.file.entries(self.file.lines):
            sample = Sample(self.part.path, entry.line, entry.image, key=entry.line)
            if not entry.image or not self._add(sample, entry.value, holds):
                message = _EXPECTED[holds] if entry.image else _NO_PATH
                self.reading.add(self.part, sample)
                self.reading.findings.add(
                    "malformed", sample.place, message.fill(line=quote(entry.text)), sample
                )
        self.file.lines.clear()

    def holds(self) -> Holds:
        entries = list(self.file.entries(spread(self.file.lines)))
        values = [entry.value for entry in entries if entry.value]
        if 2 * len(values) < len(entries) or not values:
            if any(entry.image and self.labels.label_of(entry.image) for entry in entries):
                return "txt"
            if not any(_kind(value) in ("number", "mask", "xml") for value in values):
                has_column = self.file.header[1:] and label_column(self.file.header) is not None
                return "name" if has_column and self.part.split != "test" else "nothing"
        values = [value for value in values if value.lower() not in _NO_VALUE] or ["0"]
        kinds = Counter(map(_kind, values))
        for kind in ("mask", "xml", "txt", "number"):
            if are_mostly(kinds[kind], len(values)):
                return kind
        return "more" if kinds["more"] >= kinds["name"] else "name"

    def _add(self, sample: Sample, value: str, holds: Holds) -> bool:
        """False if the value is not what the list holds."""
        reading, part = self.reading, self.part
        if holds == "txt" and not value:
            sample.annotation = self.labels.label_of(sample.image or "")
        elif holds != "nothing" and (not value or (holds not in ("name", "more") and _kind(value) != holds)):
            return False
        elif holds in ("xml", "txt"):
            sample.annotation = self.file.locator.find(value)
            if not sample.annotation:
                message = MISSING.fill(path=self.file.locator.expected(value))
                reading.findings.add("missing-file", sample.place, message, reading.add(part, sample))
                return True
        elif holds == "mask":
            locator = self.file.locator
            sample.mask = locator.find(value) or locator.find(fields(value)[-1]) or locator.expected(value)
        elif holds in ("number", "name"):
            sample.label = whole_number(value) if holds == "number" else value
        if holds == "xml":
            voc.read_sample(reading, part, sample)
        else:
            reading.add(part, sample)
        if holds == "txt":
            read_labels(reading, part, sample, self.keypoints)
        return True


def _kind(value: str) -> Holds:
    if whole_number(value) is not None:
        return "number"
    if is_image(value):
        return "mask"
    if suffix(value) in (".xml", ".txt"):
        return "xml" if suffix(value) == ".xml" else "txt"
    is_data = (
        value[0] in "[{" or len(fields(value.replace(" ", "_"))) > 1 or not value.strip("0123456789.-+e ")
    )
    return "more" if is_data else "name"

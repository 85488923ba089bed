"""YOLO data sets: by their `data.yaml`, or by images with label files."""

import os
import re
from collections.abc import Iterator
from typing import Any

from trainmend.datasets.files.disk import IMAGE_SUFFIXES, join, parent, stem
from trainmend.datasets.files.names import Meaning
from trainmend.datasets.files.text import first_lines, read_text
from trainmend.datasets.formats import lists
from trainmend.datasets.formats.labels import classes_near, is_class_file, named_class
from trainmend.datasets.formats.pairing import by_split, is_unlabelled, pair_up, report_orphans
from trainmend.datasets.formats.yolo_labels import LabelFolders, looks_like_labels, read_labels
from trainmend.datasets.model import Class, Classes, Dataset, Label, Part, Place, Sample, Split
from trainmend.datasets.reading import Reading
from trainmend.language import Text

SPLIT_KEYS: dict[str, Split] = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
_SIGN = re.compile(r"(?:^|[{,]\s*)[\"']?(names|nc|train|val)[\"']?\s*:")
_MOST_CLASSES = 10**6
_BROKEN = Text("not valid YAML: {reason}", "不是有效的 YAML：{reason}")
_NOT_THERE = Text("{key}: {path} does not exist", "{key}：{path} 不存在")
_COUNTS_DIFFER = Text("nc is {count}, but there are {names} names", "nc 是 {count}，但 names 有 {names} 个")
_SAME_PLACE = Text("{key} is the same as train", "{key} 与 train 相同")


def is_description(path: str) -> bool:
    keys = {key for line in first_lines(path, 5000) for key in _SIGN.findall(line)}
    return bool(keys & {"names", "nc"} and keys & {"train", "val"})


def read_folder(reading: Reading, root: str) -> Dataset | None:
    paired = pair_up(reading, root, _annotates)
    labels = [pair.annotation for pair in paired.pairs if pair.annotation]
    if not labels:  # the images are gone, or were renamed
        labels = [path for path in paired.orphans if "labels" in path.split(os.sep)[-3:-1]]
    # Captions and transcripts lie beside images too.
    if not labels or 2 * sum(map(looks_like_labels, labels[:20])) < len(labels[:20]):
        return None
    report_orphans(reading, list(filter(looks_like_labels, paired.orphans)))
    classes = classes_near(reading.disk, [root, *dict.fromkeys(map(parent, labels))])
    parts = []
    for part, pairs in by_split(root, paired.pairs):
        part.classes = classes
        for _, image, annotation in pairs:
            reading.add(part, Sample(image, image=image, annotation=annotation))
        for sample in () if is_unlabelled(part, pairs) else part.samples:
            read_labels(reading, part, sample)
        parts.append(part)
    return Dataset("yolo", parts)


def _annotates(_: Meaning, name: str) -> str | None:
    return stem(name) if name[-4:].lower() == ".txt" and not is_class_file(name) else None


def read_description(reading: Reading, path: str) -> Dataset:
    import yaml

    text = read_text(path)
    for attempt in (text, text.replace("\t", "  ")):  # a tab stops the job, but need not stop the check
        try:
            settings = yaml.safe_load(attempt)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
            place = Place(path, mark and mark.line + 1)
            reading.findings.add("malformed", place, _BROKEN.fill(reason=reason))
        else:
            return _Description(reading, path, text, settings if isinstance(settings, dict) else {}).read()
    return read_folder(reading, parent(path)) or Dataset("yolo", [], expects_splits=False)


class _Description:
    def __init__(self, reading: Reading, path: str, text: str, settings: dict[Any, Any]) -> None:
        self.reading, self.path, self.text, self.settings = reading, path, text, settings
        self.labels = LabelFolders(reading.disk)
        shape = settings.get("kpt_shape")
        is_shape = isinstance(shape, list) and [type(number) for number in shape] == [int, int]
        self.keypoints: int | None = shape[0] * shape[1] if shape and is_shape else None

    def read(self) -> Dataset:
        classes, findings = self._classes(), self.reading.findings
        dataset = Dataset("yolo", [], path=self.path, settings=self.settings)
        for key, split in SPLIT_KEYS.items():
            value = self.settings.get(key)
            for name in value if isinstance(value, list) else [value]:
                if not name or not isinstance(name, str):
                    continue
                if (source := self._find(name)) is None:
                    findings.add("missing-split", self._place(key), _NOT_THERE.fill(key=key, path=name))
                    dataset.expects_splits = False
                elif (twin := next((part for part in dataset.parts if part.path == source), None)) is None:
                    dataset.parts.append(part := self._part(source, split))
                    part.classes = classes
                elif twin.split == "train":
                    findings.add("split-overlap", self._place(key), _SAME_PLACE.fill(key=key))
                    dataset.expects_splits = False
        self.labels.report_orphans(self.reading)
        return dataset

    def _part(self, source: str, split: Split) -> Part:
        reading = self.reading
        if not os.path.isdir(source):
            return lists.read_yolo_list(reading, source, split, self.labels, self.keypoints)
        part = Part(source, split, "folder")
        for folder in reading.tree(source):
            for image in reading.disk.files(folder, *IMAGE_SUFFIXES):
                reading.add(part, Sample(image, image=image, annotation=self.labels.label_of(image)))
        if split != "test" or any(sample.annotation for sample in part.samples):
            for sample in part.samples:
                read_labels(reading, part, sample, self.keypoints)
        return part

    def _find(self, name: str) -> str | None:
        """`path` is often that of another machine, and Roboflow writes `../train` for `train`."""
        name = name.replace("\\", "/")
        for root in self._roots():
            for spelling in (name.removeprefix("../"), name):
                if os.path.exists(found := os.path.normpath(os.path.join(root, spelling))):
                    return found
        return None

    def _roots(self) -> Iterator[str]:
        here, top = parent(self.path), self.settings.get("path")
        if self.reading.image_root:
            yield from (self.reading.image_root, parent(self.reading.image_root))
        if isinstance(top, str):
            top = os.path.expanduser(top.replace("\\", "/"))
            yield os.path.join(here, top)
        yield here
        if isinstance(top, str):
            yield from (top, os.path.join(join(here, "datasets"), top), os.path.join(parent(here), top))
        yield from (".", parent(here))

    def _classes(self) -> Classes | None:
        names, count = self.settings.get("names"), self.settings.get("nc")
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=lambda key: (len(str(key)), str(key)))]
        if not isinstance(count, int) or not 0 < count <= _MOST_CLASSES:
            count = None
        if not isinstance(names, list):
            names = [""] * (count or 0)
        elif count and count != len(names):
            message = _COUNTS_DIFFER.fill(count=count, names=len(names))
            self.reading.findings.add("malformed", self._place("nc"), message)
            names = names + [""] * (count - len(names))
        place = self._place("names" if "names" in self.settings else "nc")
        # A list among them could be a bomb of aliases, which `str` would set off.
        by_label: dict[Label, Class] = {
            index: named_class(str(name) if isinstance(name, str | int) else "", place)
            for index, name in enumerate(names)
        }
        return Classes(by_label, self.path) if by_label else None

    def _place(self, key: str) -> Place:
        found = re.search(rf"(?m)^[\"']?{key}\b", self.text)
        return Place(self.path, self.text.count("\n", 0, found.start()) + 1 if found else None)

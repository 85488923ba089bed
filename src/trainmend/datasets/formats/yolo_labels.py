"""YOLO's label files: a class, then a box, a box with keypoints, or a polygon."""

import os
import re
from math import isfinite, nan

from trainmend.datasets.files.disk import Disk, join, parent, stem
from trainmend.datasets.files.text import first_lines, read_text
from trainmend.datasets.findings import quote
from trainmend.datasets.formats.labels import is_class_file
from trainmend.datasets.formats.pairing import report_orphans
from trainmend.datasets.model import Box, Part, Place, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

TXT = frozenset({".txt"})

_MOST_POLYGONS = 1000
_SEPARATORS = str.maketrans(',;"\ufeff\x1a', "     ")
_ROW = re.compile(r"[-+\d.e]+([\s,;]+[-+\d.ena]+){3,}", re.IGNORECASE)
_HEADER = re.compile(r"(?i)\W*(class|cls|label|id)\w*\W+(x|cx|center)")
_NOT_NUMBERS = Text("expected a class number and coordinates: {line}", "应为类别编号和坐标：{line}")
_WRONG_COUNT = Text(
    "expected {wanted} values, found {count}: {line}", "应有 {wanted} 个值，实际有 {count} 个：{line}"
)


def looks_like_labels(path: str) -> bool:
    return not is_class_file(path) and all(map(_ROW.fullmatch, first_lines(path, 2)[-1:]))


def read_labels(reading: Reading, part: Part, sample: Sample, keypoints: int | None = None) -> None:
    """`keypoints` is the number of values that follow each box, if the data set says."""
    part.notation = "centre-and-size"
    sample.targets = 0
    if not (path := sample.annotation):
        return
    try:
        text = read_text(path)
    except OSError as error:
        sample.targets = None
        reading.findings.add_unreadable(path, error, sample)
        return
    for number, line in enumerate(text.translate(_SEPARATORS).splitlines(), 1):
        if (
            not (fields := line.split())
            or line.startswith("#")
            or (not sample.targets and _HEADER.match(line))
        ):
            continue
        sample.targets += 1
        try:
            label, *values = map(float, fields)
        except ValueError:
            label, values = nan, []
        if not label.is_integer():
            message = _NOT_NUMBERS.fill(line=quote(line.strip()))
        elif box := _box(values, keypoints):
            part.boxes.add(found := Box(sample, int(label), box, number))
            if box != tuple(values[:4]) and len(values) > 4 and len(part.polygons) < _MOST_POLYGONS:
                part.polygons.append((found, len(values) // 2))
            continue
        else:
            message = _WRONG_COUNT.fill(
                wanted=5 + (keypoints or 0), count=len(fields), line=quote(line.strip())
            )
        reading.findings.add("malformed", Place(path, number), message, sample)


def _box(values: list[float], keypoints: int | None) -> tuple[float, float, float, float] | None:
    count = len(values)
    has_keypoints = count > 4 and (count - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}
    if count == 4 + (keypoints or 0) or (keypoints is None and has_keypoints):
        return values[0], values[1], values[2], values[3]
    if keypoints or count < 6 or count % 2:
        return None
    if not all(map(isfinite, values)):
        return nan, nan, nan, nan
    xs, ys = values[::2], values[1::2]
    return (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)


class LabelFolders:
    """Where the labels of images are: under `labels` in place of the last `images`, or beside them."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.by_images: dict[str, str] = {}

    def label_of(self, image: str) -> str | None:
        folder = os.path.dirname(image) or "."
        if folder not in self.by_images:
            self.by_images[folder] = self._find(folder)
        return self._disk.by_stem(self.by_images[folder], TXT).get(stem(image))

    def report_orphans(self, reading: Reading) -> None:
        for images, labels in self.by_images.items():
            stems = self._disk.by_stem(images)
            alone = [path for name, path in self._disk.by_stem(labels, TXT).items() if name not in stems]
            report_orphans(reading, list(filter(looks_like_labels, alone)))

    def _find(self, images: str) -> str:
        above = images
        inner: list[str] = []
        for _ in os.path.abspath(images).split(os.sep):
            name, above = os.path.basename(os.path.abspath(above)), parent(above)
            if name.lower() in ("images", "jpegimages"):
                for labels in self._disk.listing(above).folders:
                    if labels.lower() == "labels" and os.path.isdir(
                        found := os.path.join(join(above, labels), *inner)
                    ):
                        return found
                break
            inner.insert(0, name)
        return images

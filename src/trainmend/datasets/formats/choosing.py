"""Which of a folder's lists or annotation files make up its data set."""

import os
import re
from collections.abc import Callable

from trainmend.datasets.files.disk import IMAGE_SUFFIXES, Disk, parent, stem, suffix
from trainmend.datasets.files.names import meaning, split_of_file
from trainmend.datasets.files.text import numbered_lines
from trainmend.datasets.findings import Findings
from trainmend.datasets.model import Dataset
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_MOST_FILES = 64  # more of them in a folder are one for each image
_PROSE = ("readme", "license", "licence", "notes", "requirements", "vocab", "stopwords")
_BOTH = re.compile(r"(?i)train_?val")
_UNLISTED = Text(
    "Images that are in no list or split were not checked: {count:,}, such as {path}.",
    "另有 {count:,} 张图片（例如 {path}）不属于任何列表或划分，未检查。",
)
_LEFT_OUT = Text(
    "Not checked, unless given as the path: {files}", "以下文件未检查，如需检查请直接指定：{files}"
)


def nearby_files(disk: Disk, root: str, *suffixes: str) -> list[str]:
    """In the folder, and in those such as `annotations`, `meta` or `train` just below it."""
    inner = [folder for folder in disk.folders(root) if any(meaning(os.path.basename(folder))[:2])]
    found = disk.files(root, *suffixes)
    if len(found) > _MOST_FILES:
        found = [path for path in found if meaning(stem(path)).split][:_MOST_FILES]
    for folder in inner:
        files = disk.files(folder, *suffixes)
        found += files if len(files) <= _MOST_FILES else []
    return [path for path in found if not is_prose(path)]


def with_siblings(disk: Disk, lists: list[str]) -> list[str]:
    """`val.txt` beside `train.txt` is a list too, though it be empty or garbled."""
    found = dict.fromkeys(lists)
    for path in filter(split_of_file, lists):
        for other in disk.files(parent(path), suffix(path)):
            said = meaning(stem(other))
            if said.split in ("train", "val") and said[1:] == meaning(stem(path))[1:]:
                found[other] = None
    return list(found)


def is_prose(path: str) -> bool:
    return os.path.basename(path).lower().startswith(_PROSE)


def image_counts(disk: Disk, root: str) -> list[int]:
    """For each folder from the root down."""
    return [len(disk.files(folder, *IMAGE_SUFFIXES)) for folder in disk.walk(root, lambda *_: None)]


def note_unchecked_images(reading: Reading, root: str, dataset: Dataset) -> None:
    """So that a data set which was taken for a smaller one does not pass as sound."""
    checked = {sample.image for part in dataset.parts for sample in part.samples}
    left = [
        path
        for folder in reading.disk.walk(root, lambda *_: None)
        if meaning(os.path.relpath(folder, root)).role != "annotations"
        for path in reading.disk.files(folder, *IMAGE_SUFFIXES)
        if path not in checked
    ]
    if 2 * len(left) >= len(checked) > 1:
        checked |= {sample.mask for part in dataset.parts for sample in part.samples}
        whole = {os.path.abspath(path) for path in checked if path}
        left = [path for path in left if os.path.abspath(path) not in whole]
        if 2 * len(left) >= sum(len(part.samples) for part in dataset.parts):
            reading.findings.note(_UNLISTED.fill(count=len(left), path=left[0]))


def are_an_aside(reading: Reading, root: str, lists: list[str]) -> bool:
    """Whether they name only a few of the images in class folders, as a list of rejects does."""
    counts = image_counts(reading.disk, root)
    lines = sum(1 for path in lists for _ in numbered_lines(path))
    is_aside = sum(map(bool, counts)) > 1 and 2 * lines < sum(counts)
    if is_aside:
        reading.findings.note(_LEFT_OUT.fill(files=", ".join(lists)))
    return is_aside


def choose(findings: Findings, files: list[str]) -> list[str]:
    """The splits, without the files that repeat them: a union, a cleaned copy, or COCO's other tasks."""
    chosen = files
    preferences: list[Callable[[str], object]] = [
        lambda path: "clean" not in stem(path).lower(),
        lambda path: not stem(path).startswith(("captions_", "person_keypoints_", "stuff_", "panoptic_")),
    ]
    for is_preferred in preferences:
        chosen = list(filter(is_preferred, chosen)) or chosen
    if any(split_of_file(path) == "train" for path in chosen):
        chosen = list(filter(split_of_file, chosen))
    if left_out := [path for path in files if path not in chosen]:
        findings.note(_LEFT_OUT.fill(files=", ".join(left_out)))
    return without_union(chosen)


def without_union(files: list[str]) -> list[str]:
    apart = [path for path in files if not _BOTH.search(stem(path))]
    return apart if "train" in map(split_of_file, apart) else files

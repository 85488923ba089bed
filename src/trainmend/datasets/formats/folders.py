"""A folder for each class, with or without splits above them; and plain folders of images."""

import os

from trainmend.datasets.files.disk import IMAGE_SUFFIXES
from trainmend.datasets.files.names import meaning
from trainmend.datasets.model import Class, Classes, Dataset, Label, Part, Place, Sample, Split
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_NO_LABELS = Text(
    "No labels were recognised, so only the images were checked.", "没有识别出标签，因此只检查了图片。"
)
_OUTSIDE = Text(
    "Images in {folder} belong to no split, and were not checked.",
    "{folder} 中的图片不属于任何划分，未检查。",
)
_NO_FOLDER = Text(
    "has no folder for the class {name}, so loaders number the later classes unlike {train}",
    "缺少类别 {name} 的目录，加载器给其后各类别的编号会与 {train} 不一致",
)

Images = dict[str, list[str]]  # by the folder just below that holds them, or by "" if none does


def read(reading: Reading, root: str) -> Dataset | None:
    images = [path for folder in reading.tree(root) for path in reading.disk.files(folder, *IMAGE_SUFFIXES)]
    if not images:
        return None
    below = _group(root, images)
    if len(below) == 1 and meaning(os.path.basename(inner := next(iter(below))))[:2] == ("", "images"):
        return read(reading, inner)  # the folders beside it are no classes
    named = {folder: meaning(os.path.basename(folder)).split for folder in reading.disk.folders(root)}
    splits: dict[str, Split] = {folder: split for folder, split in named.items() if split}
    # `train` and `test_tube` are classes too, where they lie among others and hold only images.
    is_nested = any(set(_group(folder, below.get(folder, []))) - {""} for folder in splits)
    if not (is_nested or (splits and set(below) - {""} <= set(splits))):
        splits, below = {root: ""}, {root: images}
    for folder in below.keys() - splits.keys() - {""}:
        reading.findings.note(_OUTSIDE.fill(folder=folder))
    parts = [_part(reading, folder, split, below.get(folder, [])) for folder, split in splits.items()]
    dataset = Dataset("class-folders", parts)
    if not any(part.classes for part in parts):
        reading.findings.note(_NO_LABELS)
        return Dataset("images", parts, expects_splits=False)
    _hold_to_training(reading, dataset)
    return dataset


def _group(top: str, images: list[str]) -> Images:
    groups: Images = {}
    start = 0 if top == "." else len(os.path.join(top, ""))
    for image in images:
        end = image.find(os.sep, start)
        groups.setdefault(image[:end] if end > 0 else "", []).append(image)
    return groups


def _part(reading: Reading, folder: str, split: Split, images: list[str]) -> Part:
    part = Part(folder, split, "folder")
    groups, tree = _group(folder, images), reading.disk.folders(folder)
    inner = [path for path in tree if path in groups or not os.path.islink(path)]  # a loop is no class
    is_wrapper = len(inner) == 1 and (split == "test" or meaning(os.path.basename(inner[0])).role == "images")
    if not is_wrapper and groups.keys() - {""}:
        names: dict[Label, Class] = {
            os.path.basename(path): Class(os.path.basename(path), Place(path)) for path in inner
        }
        part.classes = Classes(names, folder, is_indexed=False)
    for group, members in groups.items():
        label = os.path.basename(group) if part.classes and group else None
        for image in members:
            reading.add(
                part,
                Sample(image, image=image, label=label, targets=0 if part.classes and not group else None),
            )
    return part


def _hold_to_training(reading: Reading, dataset: Dataset) -> None:
    known = next((part.classes for part in dataset.training if part.classes), None)
    for part in dataset.parts:
        if known and part.classes and part not in dataset.training:
            used = {sample.label for sample in part.samples}
            for label, (name, *_) in known.by_label.items():
                if label not in used and label not in part.classes.by_label:
                    message = _NO_FOLDER.fill(name=repr(name), train=known.source)
                    reading.findings.add("empty-class", Place(part.path), message)
            part.classes = known

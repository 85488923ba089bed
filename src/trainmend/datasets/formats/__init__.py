"""Recognises a data set by what is in it, and has its format's module read it."""

import os
from collections import deque
from collections.abc import Callable

from trainmend.datasets.files import table
from trainmend.datasets.files.disk import IMAGE_SUFFIXES, is_image, parent, suffix
from trainmend.datasets.files.elements import BrokenJsonError, Elements
from trainmend.datasets.files.names import meaning, split_of_file
from trainmend.datasets.files.text import first_lines, open_text
from trainmend.datasets.formats import coco, folders, lists, masks, records, voc, yolo
from trainmend.datasets.formats.choosing import (
    are_an_aside,
    choose,
    image_counts,
    is_prose,
    nearby_files,
    note_unchecked_images,
    with_siblings,
)
from trainmend.datasets.formats.labels import is_class_file
from trainmend.datasets.formats.list_files import is_list, is_list_of_stems
from trainmend.datasets.formats.record_files import is_json_lines
from trainmend.datasets.model import Dataset, Part, Sample
from trainmend.datasets.reading import Reading

_YAML, _TABLES, _JSON_LINES = (".yaml", ".yml"), (".csv", ".tsv"), (".jsonl", ".ndjson")
_LISTS = (".txt", ".list", ".lst", *_TABLES)
_STRAY_IMAGES = 5  # such as plots


def read(reading: Reading, path: str) -> Dataset | None:
    """None if it is no data set that we know. Raises OSError."""
    if os.path.isdir(path):
        if dataset := _read_folder(reading, path):
            note_unchecked_images(reading, path, dataset)
        return dataset
    if (dataset := _read_file(reading, path)) and suffix(path) not in _YAML:
        dataset.expects_splits = False
    return dataset


def _read_file(reading: Reading, path: str) -> Dataset | None:
    if is_image(path):
        part = Part(path, "", "folder")
        reading.add(part, Sample(path, image=path))
        return Dataset("images", [part])
    if suffix(path) in _YAML:
        return yolo.read_description(reading, path) if yolo.is_description(path) else None
    if suffix(path) not in _JSON_LINES and not is_json_lines(path) and coco.is_coco(path):
        return Dataset("coco", [coco.read(reading, path)])
    if (format := _json_format(path)) is not None:
        return records.read(reading, format, [path])
    if is_list(path) or not first_lines(path, 1):
        return lists.read(reading, [path])
    if dataset := _read_ids(reading, path):
        return dataset
    if is_list_of_stems(reading, path):
        return lists.read(reading, [path])
    return records.read(reading, "csv", [path]) if _is_table(path) else None


def _read_ids(reading: Reading, path: str) -> Dataset | None:
    above = [parent(path), parent(parent(path)), parent(parent(parent(path)))]
    told = [reading.image_root, parent(reading.image_root)] if reading.image_root else []
    readers = [voc.read_folder, masks.read_folder]
    if "segmentation" in os.path.abspath(path).lower().split(os.sep):
        readers.reverse()
    for root in () if suffix(path) in _TABLES else [*told, *above]:
        if "jpegimages" in map(str.lower, reading.disk.listing(root).folders):
            return readers[0](reading, root, path) or readers[1](reading, root, path)
    return None


def _read_folder(reading: Reading, root: str) -> Dataset | None:
    """Files that say what the data set is come before layouts that only suggest it."""
    disk, findings = reading.disk, reading.findings
    if descriptions := list(filter(yolo.is_description, disk.files(root, *_YAML))):
        descriptions.sort(key=lambda path: not os.path.basename(path).startswith("data"))
        return yolo.read_description(reading, descriptions[0])
    documents = [path for path in nearby_files(disk, root, ".json") if not is_json_lines(path)]
    if cocos := list(filter(coco.is_coco, documents)):
        cocos += [
            path for path in documents if path not in cocos and split_of_file(path) and _is_broken(path)
        ]
        return Dataset("coco", [coco.read(reading, path) for path in choose(findings, cocos)])
    listed = [
        path
        for path in nearby_files(disk, root, *_LISTS)
        if is_list(path) or (suffix(path) in _TABLES and is_list_of_stems(reading, path))
    ]
    own = [path for path in listed if "clean" not in os.path.basename(path).lower()]
    splits = set(map(split_of_file, own)) - {""}
    if "train" in splits or (splits and not are_an_aside(reading, root, own)):
        return lists.read(reading, choose(findings, with_siblings(disk, listed)))
    if inner := _elsewhere(reading, root):
        return _read_folder(reading, inner)
    readers: list[Callable[[Reading, str], Dataset | None]] = [
        voc.read_folder,
        yolo.read_folder,
        masks.read_folder,
        lambda *_: _read_unnamed_lists(reading, root, own),
        lambda *_: _read_texts(reading, root, only_splits=True),
        folders.read,
        lambda *_: lists.read(reading, listed) if listed else _read_texts(reading, root, only_splits=False),
    ]
    return next(filter(None, (read_as(reading, root) for read_as in readers)), None)


def _is_broken(path: str) -> bool:
    try:
        with open_text(path) as file:
            deque(Elements(file), maxlen=0)
    except (BrokenJsonError, OSError):
        return True
    return False


def _read_unnamed_lists(reading: Reading, root: str, paths: list[str]) -> Dataset | None:
    if not paths or are_an_aside(reading, root, paths):
        return None
    return lists.read(reading, choose(reading.findings, paths))


def _elsewhere(reading: Reading, root: str) -> str | None:
    """The one folder in an unpacked archive."""
    disk, inner = reading.disk, reading.disk.folders(root)
    if len(inner) != 1 or os.path.islink(inner[0]) or any(meaning(os.path.basename(inner[0]))[:2]):
        return None
    has_data = disk.files(root, *IMAGE_SUFFIXES, *_TABLES, *_JSON_LINES, ".json", ".txt")
    return inner[0] if all(map(is_prose, has_data)) and not disk.files(inner[0], *IMAGE_SUFFIXES) else None


def _read_texts(reading: Reading, root: str, *, only_splits: bool) -> Dataset | None:
    by_format: dict[str, list[str]] = {"jsonl": [], "csv": [], "json": []}
    for path in nearby_files(reading.disk, root, *_JSON_LINES, *_TABLES, ".json", ".txt"):
        if is_class_file(path) or (only_splits and not meaning(os.path.basename(path)).split):
            continue
        if format := _json_format(path) or ("csv" if _is_table(path) else None):
            by_format[format].append(path)
    if only_splits and sum(image_counts(reading.disk, root)) > _STRAY_IMAGES:
        by_format = {"jsonl": by_format["jsonl"]}  # a table among images is more often a log of scores
    for format, paths in by_format.items():
        if paths:
            return records.read(reading, format, choose(reading.findings, paths))
    return None


def _json_format(path: str) -> str | None:
    if suffix(path) in _JSON_LINES and first_lines(path, 1) == ["["]:
        return "json"
    if suffix(path) in _JSON_LINES or (suffix(path) not in _TABLES and is_json_lines(path)):
        return "jsonl"
    return "json" if suffix(path) == ".json" and "".join(first_lines(path, 1)).startswith("[") else None


def _is_table(path: str) -> bool:
    if "\0" in "".join(first_lines(path, 1)) or suffix(path) == ".json":
        return False
    if suffix(path) in _TABLES:
        return True
    dialect = table.sniff(path)
    return dialect.agreement >= (0.5 if dialect.delimiter == "\t" else 0.9)

"""Labels as people write them, and the files that name the classes."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from trainmend.datasets.files.disk import Disk, is_image, join, parent
from trainmend.datasets.files.names import meaning
from trainmend.datasets.files.text import numbered_lines
from trainmend.datasets.model import Class, Classes, Label, Place

_CLASS_FILE = re.compile(
    r"(?i)(predefined_)?(labels?|class(es)?|categories)(_?(list|names?))?\.txt|_darknet\.labels|.*\.names"
)
_LABEL_COLUMNS = (
    *("label", "label_id", "label_idx", "class_id", "class_index", "class_idx", "category_id", "labels"),
    *("class", "category", "target", "y", "标签", "类别", "分类"),
)
TEXT_COLUMN = re.compile(
    r"(?i)\W*(text\w*|sentence\w*|content|review\w*|tweet|comment\w*|caption|title|question|answer|prompt"
    r"|文本|内容|评论|标题)"
)
_WHOLE = re.compile(r"[-+]?\d{1,18}(?:\.0*)?")
_SCIENTIFIC = re.compile(r"[-+]?\d(?:\.\d+)?[eE]\+?0\d")  # as NumPy saves whole numbers too
_INDEXED = re.compile(r"\d+\s*[\s,;:]\s*(.+)|(.+?)\s*[\s,;:]\s*\d+")
_HEADER = re.compile(
    r"(?i)((id|index|label|class|name|class_?id|class_?name|label_?name)\b\W*){2}|(class_?|label_?)?name"
)
_BACKGROUND = re.compile(r"(?i)_*(background|bg|void|unlabell?ed|背景)_*")


def whole_number(text: str) -> int | None:
    if _WHOLE.fullmatch(text):
        return int(text.partition(".")[0])
    return int(float(text)) if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() else None


def are_mostly(matching: int, total: int) -> bool:
    """Whether the rest are few enough to be mistakes, and not another kind of data."""
    others = total - matching
    return matching >= max(others, 1) and others <= max(3, total // 5)


def label_column(names: Sequence[str]) -> int | None:
    plain = [name.strip().lower().replace(" ", "_") for name in names]
    return next((plain.index(name) for name in _LABEL_COLUMNS if name in plain), None)


def is_class_file(path: str) -> bool:
    return bool(_CLASS_FILE.fullmatch(os.path.basename(path)))


def named_class(name: str, place: Place) -> Class:
    return Class(name, place, is_optional=bool(_BACKGROUND.fullmatch(name)))


def classes_near(disk: Disk, folders: Iterable[str | None]) -> Classes | None:
    """From a file such as `label_list.txt` in one of these folders, or above one such as `train`."""
    for folder in dict.fromkeys(filter(None, folders)):
        is_inner = not meaning(os.path.basename(os.path.abspath(folder))).rest
        for place in (folder, parent(folder)) if is_inner else (folder,):
            for name in filter(_CLASS_FILE.fullmatch, disk.listing(place).files):
                with suppress(OSError):
                    if classes := _read_classes(join(place, name)):
                        return classes
    return None


def _read_classes(path: str) -> Classes | None:
    lines = [
        (number, line) for number, line in numbered_lines(path) if not line.startswith(("#", "__ignore__"))
    ]
    if lines and _HEADER.fullmatch(lines[0][1]):
        del lines[0]
    names = [line for _, line in lines]
    lists_samples = any(is_image(word) for line in names[:5] for word in re.split(r"[\s,;]", line))
    if not names or lists_samples or 2 * len(set(names)) <= len(names):
        return None
    if all(indexed := [_INDEXED.fullmatch(name) for name in names]):
        bare = [match[1] or match[2] for match in indexed if match]
        names = bare if len(set(bare)) == len(bare) else names  # "type 1" and "type 2" are names
    by_label: dict[Label, Class] = {
        index: named_class(name, Place(path, lines[index][0])) for index, name in enumerate(names)
    }
    return Classes(by_label, path)

"""How data sets are laid out, going by their paths alone. The paths may be another machine's."""

import re
from collections.abc import Sequence

from trainmend.observed import Clue
from trainmend.whereabouts import IMAGES, LISTS, suffix_of

_SPLIT = r"(?:train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?)\d{0,4}"
_KIND = r"(?:jpeg)?images|imgs|labels|masks|annotations|segmentationclass"
_HELD_OUT = r"(?i)(?<![a-z])(?:val(?:id|idation)?|eval|test|dev)(?![a-z])"
_ROOTED = r"[/\\~]|[A-Za-z]:"
_FROM_THE_ROOT = ("ann_file", "anno_path", "image_dir", "img_prefix")  # in MMDetection and PaddleDetection


def locate(clues: Sequence[Clue], evaluating: bool) -> tuple[str, str]:
    """What to check, and the folder that its images' paths start from. Either may be empty."""
    sample = next((clue.value for clue in clues if clue.role == "sample"), "")
    held_out = evaluating or _is_held_out(sample)
    paths = [clue for clue in clues if clue.role in ("data", "images") and _is_local(clue.value)]
    paths.sort(key=lambda clue: _is_held_out(clue.value, clue.name) != held_out)
    lists = [clue for clue in paths if suffix_of(clue.value) in LISTS]
    roots = [clue.value for clue in paths if clue.role == "data" and _is_a_folder(clue.value)]
    root = roots[0] if roots else ""
    images = [_from(root, clue) for clue in paths if clue.role == "images" and _is_a_folder(clue.value)]
    if lists:
        file = _from(root, lists[0])
        return file, _image_root(file, images[0] if images else root)
    folders = [*(root for root in roots if not (images and _is_a_part(root))), *map(_whole, images)]
    holders = [folder for folder in folders if is_within(sample, folder)]
    return next(filter(None, (*holders, root_of(sample), *folders)), ""), ""


def root_of(path: str) -> str:
    """data/train/cat/1.jpg is in data, and ds/images/train/1.jpg in ds. Empty if the path does not show."""
    steps = list(re.finditer(r"[^/\\]+", path))[: -1 if suffix_of(path) else None]
    names = [step[0].lower() for step in steps]
    if not (names and _is_local(path)):
        return ""
    is_inner = [bool(re.fullmatch(f"{_SPLIT}|{_KIND}", name)) for name in names]
    count = len(names)
    if any(is_inner[-3:]):
        count -= is_inner[::-1].index(True) + 1
        while count and is_inner[count - 1]:
            count -= 1
    elif suffix_of(path) in IMAGES and count > 1 and re.search("data|images|photos", names[-2]):
        count -= 1  # the last folder is a class
    if re.match(_ROOTED, path):
        count = max(count, 2)  # /content and D: are whole disks
    elif not count and re.fullmatch(_KIND, names[0]):
        return "."
    return path[: steps[max(count, 1) - 1].end()] if count <= len(names) else ""


def is_within(path: str, folder: str) -> bool:
    """Or is that folder. Either may be absolute while the other is not."""
    inner, outer = _parts(path), _parts(folder)
    if not (inner and outer):
        return False
    overlaps = not re.match(_ROOTED, path) and any(
        outer[at:] == inner[: len(outer) - at] for at in range(len(outer))
    )
    return overlaps or f"/{'/'.join(outer)}/" in f"/{'/'.join(inner)}/"


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..", "~")]


def _is_local(path: str) -> bool:
    return bool(path) and not path.isdecimal() and "://" not in path


def _is_a_folder(path: str) -> bool:
    """As far as a name can tell: data.v2 and pets.yolov8 are folders, and train.h5 is not."""
    return suffix_of(path) not in LISTS and not re.search(
        r"\.(?:h5|hdf5|np[yz]|pkl|pth?|bin|zip|tar|gz|parquet|arrow|lmdb|rec|\w{2,4}records?\d{0,4})$", path
    )


def _is_held_out(path: str, name: str = "") -> bool:
    ending = " ".join([name, *_parts(path)[-3:]])
    return bool(re.search(_HELD_OUT, ending)) and "train" not in " ".join([name, *_parts(path)[-2:]])


def _is_a_part(folder: str) -> bool:
    """Such as images or labels/train, which cannot be checked without the folders beside it."""
    return any(re.fullmatch(_KIND, part.lower()) for part in _parts(folder)[-2:])


def _whole(folder: str) -> str:
    return root_of(folder) if _is_a_part(folder) else folder


def _from(root: str, clue: Clue) -> str:
    is_inside = clue.name in _FROM_THE_ROOT and not re.match(_ROOTED, clue.value)
    if root and is_inside and not is_within(clue.value, root):
        return root.rstrip("/\\") + "/" + clue.value
    return clue.value


def _image_root(file: str, folder: str) -> str:
    """Empty where `check` needs no telling: beside a list, or above a COCO file."""
    is_above = suffix_of(file) == ".json" and is_within(file, folder)
    has_no_use = suffix_of(file) in (".yaml", ".yml", ".jsonl")
    return "" if is_above or has_no_use or _parts(file)[:-1] == _parts(folder) else folder

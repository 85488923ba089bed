"""VOC's lists of ids, such as `ImageSets/Main/train.txt`, for boxes and for masks."""

import os
import re
from collections.abc import Iterator

from trainmend.datasets.files.disk import Disk, is_image, stem
from trainmend.datasets.files.names import meaning, split_of_file
from trainmend.datasets.files.text import numbered_lines
from trainmend.datasets.findings import quote
from trainmend.datasets.formats.choosing import without_union
from trainmend.datasets.formats.pairing import Pair
from trainmend.datasets.model import Part, Place, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_HEADERS = ("id", "ids", "name", "image", "image_id", "filename", "file_name")
_REPEATED = Text("{name} is already on line {line}", "{name} 已在第 {line} 行出现过")
_ABSENT = Text("no image and annotation are named {name}", "没有名为 {name} 的图片和标注")


def id_lists(disk: Disk, root: str, task: str) -> list[str]:
    """Those of the splits. The ones named after a class as well say only which images show it."""
    for sets in disk.folders(root):
        if os.path.basename(sets).lower() == "imagesets":
            inner = [folder for folder in disk.folders(sets) if os.path.basename(folder).lower() == task]
            files = disk.files(inner[0] if inner else sets, ".txt")
            plain = [path for path in files if re.fullmatch(r"(?i)[a-z]+|train_val", stem(path))]
            return without_union([path for path in plain if meaning(stem(path)).split])
    return []


def new_part(path: str, root: str) -> Part:
    return Part(path, split_of_file(path), "lines", root=root)


def listed(reading: Reading, part: Part, pairs: list[Pair]) -> Iterator[tuple[Sample, Pair]]:
    """A sample for each line that names one of these. The other lines are reported."""
    by_id = {stem(pair.annotation or pair.image): pair for pair in pairs} | {
        stem(pair.image): pair for pair in pairs if pair.annotation
    }
    lines: dict[str, int] = {}
    for number, line in numbered_lines(part.path):
        name = _id(line.strip('"'), by_id)
        if name not in by_id and not part.samples and (name.lower() in _HEADERS or line.startswith("#")):
            continue
        sample = Sample(part.path, number, key=number)
        if lines.setdefault(name, number) != number:
            kind, message = "repeated-id", _REPEATED.fill(name=quote(name), line=lines[name])
        elif name in by_id:
            yield sample, by_id[name]
            continue
        else:
            kind, message = "missing-file", _ABSENT.fill(name=quote(name))
        reading.findings.add(kind, Place(part.path, number), message, reading.add(part, sample))


def _id(line: str, known: dict[str, Pair]) -> str:
    for spelling in (line, re.sub(r"[\s,;]+(-?[01])?$", "", line)):
        name = spelling.replace("\\", "/").rpartition("/")[2]
        if (name := stem(name) if is_image(name) else name) in known:
            return name
    return line

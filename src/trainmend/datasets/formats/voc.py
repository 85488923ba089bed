"""Pascal VOC data sets: an XML file for each image, with or without lists of ids."""

import os

from trainmend.datasets.files.disk import join, parent, stem
from trainmend.datasets.files.names import Meaning
from trainmend.datasets.files.text import numbered_lines
from trainmend.datasets.findings import quote
from trainmend.datasets.formats import image_sets
from trainmend.datasets.formats.labels import classes_near
from trainmend.datasets.formats.pairing import Pair, by_split, is_unlabelled, pair_up
from trainmend.datasets.formats.voc_xml import parse, read_objects
from trainmend.datasets.model import Dataset, Part, Place, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_NO_IMAGE = Text(
    "no image has this name, or the one in <filename>: {name}",
    "没有同名的图片，也没有 <filename> 所指的图片：{name}",
)
_NO_XML = Text("{image} has no annotation file", "{image} 没有标注文件")


def read_folder(reading: Reading, root: str, only: str | None = None) -> Dataset | None:
    """`only` is a list of ids to read in place of the folder's own."""
    paired = pair_up(reading, root, _annotates)
    in_place = [path for path in paired.orphans if "annotations" in path.lower()]
    if not (paired.is_convincing or in_place):
        return None
    wanted = only and {line for _, line in numbered_lines(only)}
    orphans = [path for path in paired.orphans if not wanted or stem(path) in wanted]
    pairs = _with_orphans(reading, paired.pairs, orphans)
    parts = []
    unlisted = set(pairs)
    tops = dict.fromkeys(parent(parent(pair.annotation)) for pair in pairs if pair.annotation)
    for top in [root] if only else tops:
        own = (
            pairs
            if len(tops) == 1 or only
            else [p for p in pairs if (p.annotation or p.image).startswith(join(top, ""))]
        )
        for path in [only] if only else image_sets.id_lists(reading.disk, top, "main"):
            parts.append(part := image_sets.new_part(path, top))
            for sample, pair in image_sets.listed(reading, part, own):
                unlisted.discard(pair)
                _add(reading, part, sample, pair)
                if not pair.annotation and part.split != "test":
                    reading.findings.add("missing-file", sample.place, _NO_XML.fill(image=pair.image), sample)
    rest = [] if only else [pair for pair in pairs if pair in unlisted and (pair.annotation or not parts)]
    for part, members in by_split(root, rest):
        parts.append(part)
        targets = None if is_unlabelled(part, members) else 0
        for pair in members:
            _add(reading, part, Sample(pair.image or pair.annotation or "", targets=targets), pair)
    classes = classes_near(reading.disk, [root, *tops])
    for part in parts:
        part.classes = classes
    return Dataset("voc", parts, expects_splits=not only)


def _annotates(_: Meaning, name: str) -> str | None:
    return stem(name) if name[-4:].lower() == ".xml" else None


def _with_orphans(reading: Reading, pairs: list[Pair], orphans: list[str]) -> list[Pair]:
    """Loaders go by the XML file's own name, or else by its <filename>, which is often out of date."""
    free = {os.path.basename(pair.image): pair for pair in pairs if not pair.annotation}
    adopted, alone = {}, []
    for path in orphans:
        root = parse(reading, sample := Sample(path, annotation=path))
        if root and root.tag != "annotation":
            continue
        name = root.find("filename").text.strip().replace("\\", "/").rpartition("/")[2] if root else ""
        if name in free:
            adopted[free.pop(name)] = path
            continue
        alone.append(Pair(pairs[0].split if pairs else "", "", path))
        if root:
            place = Place(path, root.find("filename").line)
            reading.findings.add("no-image", place, _NO_IMAGE.fill(name=quote(name)), sample)
    return [pair._replace(annotation=adopted.get(pair, pair.annotation)) for pair in pairs] + alone


def _add(reading: Reading, part: Part, sample: Sample, pair: Pair) -> None:
    sample.image, sample.annotation, sample.is_bad = pair.image or None, pair.annotation, not pair.image
    if pair.annotation:
        masks = reading.disk.by_stem(join(parent(parent(pair.annotation)), "SegmentationClass"))
        sample.mask = masks.get(stem(pair.annotation))
    read_sample(reading, part, sample)


def read_sample(reading: Reading, part: Part, sample: Sample) -> None:
    reading.add(part, sample)
    if sample.annotation:
        sample.targets = None
        if root := parse(reading, sample):
            read_objects(reading, part, sample, root)

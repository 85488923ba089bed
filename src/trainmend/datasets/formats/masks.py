"""Segmentation: a mask for each image, in a folder such as `masks` or under a name such as `1_mask.png`."""

import re

from trainmend.datasets.files.disk import is_image, stem
from trainmend.datasets.files.names import Meaning
from trainmend.datasets.formats import image_sets
from trainmend.datasets.formats.labels import classes_near
from trainmend.datasets.formats.pairing import Pair, by_split, is_unlabelled, pair_up, report_orphans
from trainmend.datasets.model import Dataset, Part, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_ENDING = re.compile(r"(?i)[-_.](mask|label|gt|seg|segmentation|gt(fine|coarse)_\w+)$")
_ENDING_IN_A_MASK_FOLDER = re.compile(r"_(L|m|lab|anno|manual1)$")
_NO_MASK = Text("{image} has no mask", "{image} 没有掩码")


def read_folder(reading: Reading, root: str, only: str | None = None) -> Dataset | None:
    """`only` is a list of ids to read in place of the folder's own."""
    paired = pair_up(reading, root, _annotates, from_any_folder=False)
    if not paired.is_convincing:
        return None
    parts = []
    for path in [only] if only else image_sets.id_lists(reading.disk, root, "segmentation"):
        parts.append(part := image_sets.new_part(path, root))
        members = list(image_sets.listed(reading, part, paired.pairs))
        _add(reading, part, members)
    for part, pairs in () if parts else by_split(root, paired.pairs):
        parts.append(part)
        _add(reading, part, [(Sample(pair.image), pair) for pair in pairs])
    if not only:
        report_orphans(reading, paired.orphans)
    classes = classes_near(reading.disk, [root])
    for part in parts:
        part.classes = classes
    return Dataset("masks", parts, expects_splits=not only)


def _annotates(folder: Meaning, name: str) -> str | None:
    if not (folder.role == "annotations" or _ENDING.search(name, 0, name.rfind("."))) or not is_image(name):
        return None
    bare = _ENDING.sub("", whole := stem(name))
    if folder.role == "annotations":
        return _ENDING_IN_A_MASK_FOLDER.sub("", bare)
    return bare if bare != whole and folder.role != "images" else None


def _add(reading: Reading, part: Part, members: list[tuple[Sample, Pair]]) -> None:
    needs_masks = not is_unlabelled(part, [pair for _, pair in members])
    for sample, pair in members:
        sample.image, sample.mask = pair.image, pair.annotation
        reading.add(part, sample)
        if needs_masks and not sample.mask:
            reading.findings.add("missing-file", sample.place, _NO_MASK.fill(image=pair.image), sample)

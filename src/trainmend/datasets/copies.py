"""The text of a clean copy, for each form of file."""

import os
from collections.abc import Iterator
from typing import TextIO

from trainmend.datasets.files.elements import Elements
from trainmend.datasets.files.text import open_text
from trainmend.datasets.findings import ANNOTATIONS
from trainmend.datasets.formats.yolo import SPLIT_KEYS
from trainmend.datasets.model import Dataset, Part, Sample

_CHUNK = 2**20
_WHEREABOUTS = ("path", "download", *SPLIT_KEYS)


def kept_lines(part: Part, source: TextIO) -> Iterator[str]:
    bad = {
        line for sample in part.samples if sample.is_bad for line in range(sample.line or 0, sample.key + 1)
    }
    return (line for number, line in enumerate(source, 1) if number not in bad)


def drop_elements(part: Part, array: str) -> None:
    """An image goes with its last annotation: it would otherwise teach that its objects are background."""
    dropped = part.dropped.setdefault(ANNOTATIONS, set())
    annotated = {sample for key, sample in enumerate(part.owners) if key not in dropped}
    for key, owner in enumerate(part.owners):
        if owner and (owner.is_bad or owner not in annotated):
            owner.is_bad = True
            dropped.add(key)
    for sample in part.samples:
        if sample.is_bad:
            part.drop(array, sample.key)


def kept_elements(part: Part, source: TextIO) -> Iterator[str]:
    """The file's own text, less the dropped elements and a comma for each."""
    done, has_kept = 0, False
    with open_text(part.path) as ahead:
        for element in Elements(ahead):
            gap, text = source.read(element.start - done), source.read(element.end - element.start)
            done = element.end
            if element.position == 0:
                yield gap
                has_kept = False
            if element.position not in part.dropped.get(element.key, ()):
                yield gap + text if has_kept else text
                has_kept = True
    yield from iter(lambda: source.read(_CHUNK), "")


def description(dataset: Dataset, lists: dict[Part, str]) -> str:
    """A `data.yaml` for these lists. With no `path`, loaders look for them beside it."""
    import yaml

    splits: dict[str, list[str]] = {}
    for part, path in lists.items():
        splits.setdefault(part.split or "train", []).append(os.path.basename(path))
    settings: dict[object, object] = {
        split: names if names[1:] else names[0] for split, names in splits.items()
    }
    settings |= {key: value for key, value in dataset.settings.items() if key not in _WHEREABOUTS}
    if not dataset.settings and (classes := dataset.parts[0].classes):
        settings["names"] = [entry.name for entry in classes.by_label.values()]
    elif not dataset.settings:
        settings["nc"] = max((int(label) for part in lists for label in part.boxes.labels), default=0) + 1
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def new_list(dataset: Dataset, part: Part, folder: str) -> Iterator[str]:
    """Its paths start from its own folder if the data is under that, and are absolute if not."""
    start = os.path.join(os.path.abspath(folder), "")
    numbers = {label: number for number, label in enumerate(part.classes.by_label if part.classes else ())}

    def line(sample: Sample) -> list[str]:
        files = [sample.image, sample.annotation if dataset.format == "voc" else sample.mask]
        cells = [os.path.abspath(file).removeprefix(start) for file in files if file]
        if dataset.format == "yolo":  # Ultralytics takes `./` for the list's folder
            return [os.path.join(".", cells[0])]
        return cells if sample.label is None else [*cells, str(numbers[sample.label])]

    is_labelled = dataset.format in ("class-folders", "voc")  # a list of those has no place for a lone image
    for sample in part.samples:
        is_lone = is_labelled and sample.targets == 0 and not sample.annotation
        if not sample.is_bad and not is_lone:
            yield " ".join(line(sample)) + "\n"

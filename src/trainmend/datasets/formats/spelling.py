"""Class names that were read in two encodings. A short GBK file may be valid UTF-8: 猫 then reads as è."""

from contextlib import suppress

from trainmend.datasets.model import Dataset, Label


def unify(dataset: Dataset) -> None:
    """Takes the spelling of the file that names the classes, or else the Chinese one."""
    named = {entry.name for part in dataset.parts if part.classes for entry in part.classes.by_label.values()}
    seen: set[Label | None] = set(named)
    for part in dataset.parts:
        seen.update(part.boxes.labels, (sample.label for sample in part.samples))
    meant: dict[Label, Label] = {}
    for name in (name for name in seen if isinstance(name, str) and not name.isascii()):
        with suppress(UnicodeError):
            if (chinese := name.encode().decode("gb18030")) in seen:
                meant |= {chinese: name} if name in named else {name: chinese}
    for part in dataset.parts if meant else ():
        part.boxes.labels[:] = [meant.get(label, label) for label in part.boxes.labels]
        for sample in part.samples:
            sample.label = sample.label and meant.get(sample.label, sample.label)

"""Collects findings, and marks what they make unfit to train on."""

import os
from collections.abc import Iterator

from trainmend.datasets.kinds import KINDS
from trainmend.datasets.model import Box, Part, Place, Sample
from trainmend.datasets.result import Finding
from trainmend.language import Language, Text

ANNOTATIONS = "annotations"  # the JSON array of which a box is an element
UNREADABLE = Text("cannot be read ({detail})", "无法读取（{detail}）")
MISSING = Text("{path} does not exist", "{path} 不存在")

_LONGEST_QUOTE = 60
_MOST_BOXES = 10_000  # of a kind, kept to be drawn: a box takes more memory than its finding
_OF_ANNOTATION = Text("annotation {name}: {message}", "标注 {name}：{message}")


class Findings:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.notes: list[str] = []
        self._by_kind: dict[str, dict[Finding, Sample | Box | None]] = {name: {} for name in KINDS}

    def add(
        self, kind: str, place: Place, message: Text, sample: Sample | None = None, *, spoils: bool = True
    ) -> None:
        """An error spoils its sample, unless the fault is the whole data set's."""
        if sample and spoils and KINDS[kind].severity == "error":
            sample.is_bad = True
        self._keep(kind, place, message, sample, None)

    def add_for_box(self, kind: str, part: Part, box: Box, message: Text, *, spoils: bool = True) -> None:
        if spoils and KINDS[kind].severity == "error":
            if box.key < 0:
                box.sample.is_bad = True
            else:
                part.drop(ANNOTATIONS, box.key)
        self._keep(kind, box.place, of_annotation(box.name, message, box.sample.image), box.sample, box)

    def add_unreadable(self, path: str, reason: object, sample: Sample | None = None) -> None:
        message = UNREADABLE.fill(detail=getattr(reason, "strerror", None) or reason)
        self.add("unreadable-file", Place(path), message, sample)

    def note(self, note: Text) -> None:
        if (said := note.in_language(self.language)) not in self.notes:
            self.notes.append(said)

    def has(self, kind: str) -> bool:
        return bool(self._by_kind[kind])

    def __iter__(self) -> Iterator[Finding]:
        for found in self._by_kind.values():
            yield from sorted(found, key=lambda finding: (finding.file, finding.line or 0))

    def subject(self, finding: Finding) -> tuple[Sample | None, Box | None]:
        subject = self._by_kind[finding.kind][finding]
        return (subject.sample, subject) if isinstance(subject, Box) else (subject, None)

    def _keep(self, kind: str, place: Place, message: Text, sample: Sample | None, box: Box | None) -> None:
        cause, severity, *_ = KINDS[kind]
        said, image = message.in_language(self.language), sample.image if sample else None
        found = self._by_kind[kind]
        subject = box if box and len(found) < _MOST_BOXES else sample
        found[Finding(cause, severity, place.file, place.line, said, kind, image)] = subject


def of_annotation(name: object, message: Text, image: str | None = None) -> Text:
    """A JSON file is often one line, so an annotation is found by its id."""
    where = f" ({os.path.basename(image)})" if image else ""
    return message if name is None else _OF_ANNOTATION.fill(name=quote(name) + where, message=message)


def quote(value: object) -> str:
    """A short form of something from the user's file."""
    shown = repr(value[:_LONGEST_QUOTE] if isinstance(value, str | list) else value)
    return shown if len(shown) <= _LONGEST_QUOTE else shown[:_LONGEST_QUOTE] + "..."

"""The answer, in one language. These types and their fields are public: the JSON mirrors them."""

from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from trainmend.language import Language

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault. `file` is where it lies: the image if that is damaged, and else the line that is wrong."""

    cause: str  # a name in the catalogue
    severity: Severity
    file: str
    line: int | None
    message: str
    kind: str  # finer than the cause, such as "truncated-image"
    image: str | None  # of the sample concerned


@dataclass(frozen=True)
class EmptyBatches:
    """The chance that one shuffled epoch of the training split holds a batch with no targets."""

    batch_size: int
    samples: int
    without_targets: int
    chance: float
    chance_with_drop_last: float
    safe_batch_size: int | None  # from `batch_size` up, the first with a chance under 1 in 10,000


@dataclass(frozen=True, repr=False)
class DataCheck:
    """What is wrong with a data set. Print it to read it."""

    path: str
    format: str
    samples: int
    splits: dict[str, int]
    classes: int | None  # None if it has no labels
    errors: int
    warnings: int
    findings: tuple[Finding, ...]  # errors first
    empty_batches: EmptyBatches | None  # only with a batch size
    notes: tuple[str, ...]
    written: tuple[str, ...]  # the files without the bad samples
    language: Language

    def __repr__(self) -> str:
        return f"<DataCheck: {self.samples} samples, {self.errors} errors, {self.warnings} warnings>"

    def __str__(self) -> str:
        # Rendering depends on this module, so it is found by name, and only when a result is displayed.
        return str(import_module("trainmend.render.check").as_text(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": str(self)}

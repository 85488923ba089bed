"""What a rule concludes, still in both languages."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.result import Confidence
from trainmend.facts import Fact, Source
from trainmend.language import Text

if TYPE_CHECKING:
    from trainmend.observed import Place


@dataclass
class Finding:
    """A cause, and what this run adds to the catalogue's page on it."""

    cause: str
    confidence: Confidence
    summary: Text | None = None  # in place of the cause's
    notes: list[Text] = field(default_factory=list)  # in place of the cause's meaning
    evidence: list[Source] = field(default_factory=list)
    fixes: list[Advice] = field(default_factory=list)  # ahead of the cause's
    will_not_help: list[Text] = field(default_factory=list)
    alternatives: dict[str, Text] = field(default_factory=dict)  # likeliest first
    check: Advice | None = None  # in place of the cause's
    rank: int | None = None  # in place of the one that the failure points to
    place: "Place | None" = None  # likewise
    usual_fixes: bool = True  # whether the catalogue's advice applies as well
    stands_alone: bool = False  # it does not rest on the failure that the log shows

    def cite(self, *facts: Fact | None) -> None:
        self.evidence += [fact.source for fact in facts if fact]

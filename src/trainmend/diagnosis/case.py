"""The questions that rules ask of a run's facts."""

import shlex
from collections import Counter
from functools import cached_property
from typing import cast

from trainmend.diagnosis.failure import find_failures
from trainmend.diagnosis.progress import distinct_steps
from trainmend.facts import Fact, Facts, Framework, Job, Kind, Phase

Version = tuple[int, ...]

_NATIVE_STACK = 4000  # characters after a message that may be its native stack


class Case:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.job = facts.job or Job()
        self.standing, self.survived = find_failures(facts)
        self.failure = self.standing[0] if self.standing else None
        self.symptom = self.failure.symptom if self.failure else None

    @cached_property
    def framework(self) -> Framework | None:
        """By the most direct witness: a PyTorch job's log often holds TensorFlow's start-up noise too."""
        witnesses = [
            self.job.framework,
            self.symptom and self.symptom.text("framework"),
            *(frame.framework for frame in (self.failure.frames if self.failure else ())),
        ]
        mentions = Counter(fact.text("framework") for fact in self.facts.all(Kind.FRAMEWORK))
        witnesses += [name for name, _ in mentions.most_common(1)]
        return cast("Framework | None", next(filter(None, witnesses), None))

    @cached_property
    def phase(self) -> Phase | None:
        if self.symptom and self.symptom.text("phase"):
            return Phase(self.symptom.text("phase"))
        if self.native_phase:  # operators run behind Python, so they know better than its stack
            return Phase(self.native_phase.text("phase"))
        return next(
            filter(None, (stack.phase for stack in (self.failure.stacks if self.failure else ()))), None
        )

    @cached_property
    def native_phase(self) -> Fact | None:
        """The failing operator's name, or the innermost native frame, if it shows what the job was doing."""
        if not self.failure:
            return None
        source = self.failure.source
        nearby = (
            fact
            for fact in self.facts.all(Kind.PHASE)
            if fact.source.file == source.file and 0 <= fact.source.offset - source.offset < _NATIVE_STACK
        )
        return next(nearby, None)

    @cached_property
    def steps(self) -> list[Fact]:
        """The training steps that were reported before the failure."""
        return distinct_steps(filter(self._is_before_failure, self.facts.found))

    def reached(self, unit: str) -> int:
        """The highest step or epoch number that was reported before the failure."""
        counters = filter(self._is_before_failure, self.facts.all(Kind.COUNTER, unit=unit))
        return max((counter.number("count") or 0 for counter in counters), default=0)

    def _is_before_failure(self, fact: Fact) -> bool:
        if not self.failure or fact.source.file != self.failure.source.file:
            return True
        return fact.source.offset < self.failure.source.offset

    def setting(self, name: str) -> Fact | None:
        return self.facts.first(Kind.SETTING, name=name)  # later mentions are often other people's advice

    def is_on(self, name: str) -> bool:
        return (name == "budget" and self.job.budget is not None) or self.setting(name) is not None

    @property
    def batch_size(self) -> int | None:
        setting = self.setting("batch-size")
        return setting.number("count") if setting else None

    def version(self, of: str) -> Version | None:
        """The version that the log states, or else the newest that its wording allows."""
        facts = self.facts.all(Kind.VERSION, of=of)
        texts = [fact.text(detail) for detail in ("version", "at_most") for fact in facts]
        return next((tuple(map(int, text.split("."))) for text in texts if text), None)

    @property
    def command(self) -> str:
        """What to put after `trainmend run --memory SIZE`, quoted for a shell."""
        if self.job.command:
            return shlex.join(self.job.command)
        stacks = self.failure.error if self.failure else ()
        entry = next((frame for stack in stacks for frame in stack.frames if frame.is_users), None)
        is_script = entry and entry.function in ("<module>", "") and entry.path.endswith(".py")
        return shlex.quote(entry.path) if entry and is_script and entry.path[0] != "-" else "train.py"

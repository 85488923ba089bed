"""The form of a catalogue entry."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainmend.facts import Framework, Kind
from trainmend.language import Text


@dataclass(frozen=True)
class Advice:
    """A fix or a check, and the runs that it is for."""

    text: Text
    code: str | Mapping[Framework, str] | None = None
    changes_results: bool = False
    only: tuple[Framework, ...] = ()
    when: tuple[Kind, ...] = ()  # the symptoms that it answers, if not all of the cause's
    unless: tuple[str, ...] = ()  # settings that make it needless

    def code_for(self, framework: Framework | None) -> str | None:
        if isinstance(self.code, Mapping):
            return self.code.get(framework) if framework else None
        return self.code


@dataclass(frozen=True)
class Cause:
    name: str
    summary: Text  # a headline that stands alone
    meaning: Text
    fixes: tuple[Advice, ...] = ()  # best first
    will_not_help: tuple[Text, ...] = ()
    checks: tuple[Advice, ...] = ()  # the first that applies tells it from its usual alternatives

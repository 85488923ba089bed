"""Counts the training steps that a log reports."""

from collections.abc import Iterable

from trainmend.facts import Fact, Kind, Source

_LONGEST_REPORT = 400  # characters between two losses of one step


def distinct_steps(facts: Iterable[Fact], after: Source | None = None) -> list[Fact]:
    """One fact for each step with a finite loss, leaving out the step that `after` is part of.

    A step may print several losses, and a log that has lost its newlines has all its steps on one line.
    """
    steps = []
    previous = after
    for fact in facts:
        if fact.kind is Kind.COUNTER:
            previous = None
        elif fact.kind is Kind.PROGRESS:
            if not (previous and _is_one_report(previous, fact.source)):
                steps.append(fact)
            previous = fact.source
    return steps


def _is_one_report(first: Source, second: Source) -> bool:
    on_one_line = (first.file, first.line) == (second.file, second.line)
    # Excerpts of one record differ only if it was too long to be quoted whole.
    in_one_record = first.text == second.text or len(first.text) > _LONGEST_REPORT // 3
    return on_one_line and in_one_record and second.offset - first.offset < _LONGEST_REPORT

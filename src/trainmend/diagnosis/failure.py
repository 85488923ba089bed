"""Picks, among all the errors that a log shows, the one that ended the run: the root, not the last."""

from dataclasses import dataclass, replace

from trainmend.diagnosis.symptoms import NEVER_SURVIVED, PROGRAMMING_ERRORS, SYMPTOMS, Weight
from trainmend.facts import Fact, Facts, Frame, Kind, Raised, Source, Stack

_MESSAGE = 2500  # characters after a stack that may still be its exception's message
_FIRST_LINE = 500  # and those that surely are
_PRECEDENCE = {kind: index for index, kind in enumerate(SYMPTOMS)}

_Error = tuple[Stack, ...]  # an exception, with those chained to it or quoted in it


@dataclass(frozen=True)
class Failure:
    weight: Weight
    source: Source
    symptom: Fact | None
    error: _Error

    @property
    def stacks(self) -> list[Stack]:
        """The error's stacks, starting with the one that led to the symptom."""
        before = [stack for stack in self.error if stack.start.offset <= self.source.offset]
        return [*reversed(before), *self.error[len(before) :]]

    @property
    def raised(self) -> Raised | None:
        return next((stack.raised for stack in self.stacks if stack.raised), None)

    @property
    def frames(self) -> list[Frame]:
        """Innermost first."""
        return [frame for stack in self.stacks for frame in reversed(stack.frames)]

    @property
    def users_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.is_users), None)

    @property
    def rank(self) -> int | None:
        named = self.symptom.number("rank") if self.symptom else None
        return self.source.rank if named is None else named


def find_failures(facts: Facts) -> tuple[list[Failure], list[Failure]]:
    """The signs of failure that stand, root first, and those that the job survived."""
    errors = _group(facts.stacks)
    signs = [_of_symptom(fact, errors, facts) for fact in facts.found if fact.kind in SYMPTOMS]
    explained = {id(sign.error) for sign in signs}
    signs += filter(None, (_of_exception(error) for error in errors if id(error) not in explained))
    standing: list[Failure] = []
    survived: list[Failure] = []
    for sign in signs:
        (survived if _was_survived(sign, facts) or _was_superseded(sign, signs) else standing).append(sign)
    standing.sort(key=_root_first)
    if standing and not standing[0].error:
        # A symptom that was only logged borrows its place in the code from the exception that followed.
        sequel = next((sign for sign in standing if sign.error and _same_process(sign, standing[0])), None)
        standing[0] = replace(standing[0], error=sequel.error if sequel else ())
    return standing, survived


def _root_first(sign: Failure) -> tuple[int, int, int]:
    symptom = sign.symptom
    return -sign.weight, _PRECEDENCE[symptom.kind] if symptom else 0, -len(symptom.details) if symptom else 0


def _group(stacks: list[Stack]) -> list[_Error]:
    errors: list[list[Stack]] = []
    latest: dict[tuple[str, int | None], list[Stack]] = {}
    for stack in stacks:
        process = stack.start.file, stack.start.rank
        if not (stack.continues and process in latest):
            latest[process] = []
            errors.append(latest[process])
        latest[process].append(stack)
    return [tuple(error) for error in errors]


def _of_symptom(symptom: Fact, errors: list[_Error], facts: Facts) -> Failure:
    weight = SYMPTOMS[symptom.kind].weight
    error = next((error for error in reversed(errors) if _is_in(error, symptom, facts)), ())
    if weight is Weight.RAISED and not error:
        weight = Weight.LOGGED
    return Failure(weight, symptom.source, symptom, error)


def _is_in(error: _Error, symptom: Fact, facts: Facts) -> bool:
    source, start, end = symptom.source, error[0].start, error[-1].end
    if source.file != start.file or source.rank not in (start.rank, None):
        return False
    if source.offset < start.offset and source.text != start.text:
        return False
    if SYMPTOMS[symptom.kind].weight is Weight.CONSEQUENCE:
        # "Aborted" after an exception is its consequence, and must not pass for its explanation.
        return any(_is_in_message(stack, symptom) for stack in error)
    steps = (step.source for step in facts.all(Kind.PROGRESS) if step.source.file == source.file)
    return start.offset - _FIRST_LINE < source.offset < end + _MESSAGE and not any(
        end < step.offset < source.offset for step in steps
    )


def _is_in_message(stack: Stack, symptom: Fact) -> bool:
    distance = symptom.source.offset - stack.end
    if not stack.raised:
        return 0 <= distance < _MESSAGE
    if symptom.kind in (Kind.CRASHED, Kind.TERMINATED, Kind.KILLED) and stack.raised.message:
        return symptom.source.text == stack.raised.source.text
    return -100 < distance < _FIRST_LINE


def _of_exception(error: _Error) -> Failure | None:
    raised = next((stack.raised for stack in reversed(error) if stack.raised), None)
    if not raised:  # a stack dump, or a paste that stops short of the exception
        return Failure(Weight.CONSEQUENCE, error[0].start, None, error) if error[0].frames else None
    is_mistake = raised.name in PROGRAMMING_ERRORS
    weight = Weight.PROGRAMMING_ERROR if is_mistake else Weight.UNFAMILIAR_EXCEPTION
    return Failure(weight, raised.source, None, error)


def _was_survived(sign: Failure, facts: Facts) -> bool:
    """Whether the same process went on training afterwards."""
    kind = sign.symptom.kind if sign.symptom else None
    if kind in NEVER_SURVIVED:
        return False
    end = max(sign.source.offset, sign.error[-1].end if sign.error else 0)
    later = [
        fact
        for fact in facts.found
        if fact.kind in (Kind.PROGRESS, Kind.COUNTER, Kind.FINISHED)
        and fact.source.offset > end
        and fact.source.file == sign.source.file
        and (fact.source.rank == sign.source.rank or sign.source.rank is None)
        and fact.source.text != sign.source.text
    ]
    if kind is Kind.NON_FINITE:  # a job counts steps and finishes just the same with a NaN loss
        return any(fact.kind is Kind.PROGRESS for fact in later)
    # One line is not enough: it may be a progress bar's last frame, or the reporter's own words.
    return any(fact.kind is Kind.FINISHED for fact in later) or len({fact.source.text for fact in later}) > 1


def _was_superseded(sign: Failure, signs: list[Failure]) -> bool:
    """A process dies once. An exception that another, unrelated one follows was caught."""
    return bool(sign.error) and any(
        other.weight >= Weight.PROGRAMMING_ERROR
        and other.error
        and other.error[0].frames
        and _same_process(sign, other)
        and other.error[0].start.offset > sign.error[-1].end
        for other in signs
    )


def _same_process(one: Failure, other: Failure) -> bool:
    return (one.source.file, one.source.rank) == (other.source.file, other.source.rank)

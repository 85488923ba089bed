"""Picks, among all the errors that a log shows, the one that ended the run: the root, not the last."""

from dataclasses import dataclass, replace

from trainmend.diagnosis.progress import distinct_steps
from trainmend.diagnosis.symptoms import NEVER_SURVIVED, PROGRAMMING_ERRORS, SYMPTOMS, Weight
from trainmend.facts import Fact, Facts, Frame, Kind, Phase, Raised, Source, Stack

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
        # A watched job's stack dump may be in a log of its own.
        root = standing[0]
        sequels = (sign.error for sign in standing if sign.error and (facts.job or _same_process(sign, root)))
        standing[0] = replace(root, error=next(sequels, ()))
    return standing, survived


def _root_first(sign: Failure) -> tuple[int, ...]:
    """By weight, then by kind. Of two lines that say the same, the message beats the `raise` that made it."""
    if not sign.symptom:
        return -sign.weight, len(_PRECEDENCE)
    is_quoted_code = any(
        frame.source.offset < sign.source.offset and frame.code and frame.code in sign.source.text
        for frame in sign.frames
    )
    return -sign.weight, _PRECEDENCE[sign.symptom.kind], is_quoted_code, -len(sign.symptom.details)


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
    if kind in NEVER_SURVIVED or _ended_the_job(sign, facts):
        return False
    if sign.error and sign.error[0].in_side_thread:
        if facts.first(Kind.FINISHED):
            return True
        if sign.error[0].phase is Phase.DATA:  # training goes on, but only until the queue is empty
            return False
    end = max(sign.source.offset, sign.error[-1].end if sign.error else 0)
    later = [
        fact
        for fact in facts.found
        if fact.source.offset > end
        and fact.source.file == sign.source.file
        and sign.source.rank in (fact.source.rank, None)
    ]
    steps = distinct_steps(later, after=sign.source)
    if kind is Kind.NON_FINITE:  # a job counts steps and finishes just the same with a NaN loss
        return bool(steps)
    counts = {
        fact.number("count")
        for fact in later
        if fact.kind is Kind.COUNTER and fact.source.line > sign.source.line
    }
    if any(fact.kind is Kind.FINISHED for fact in later):
        # A shell script prints "Training complete" after a crash just the same.
        return bool(steps or counts) or not _reaches_the_top(sign)
    # One step is not enough: it may be a progress bar's last frame, or the reporter's own words.
    return len(steps) > 1 or len(counts) > 2


def _reaches_the_top(sign: Failure) -> bool:
    return any(
        stack.frames[0].function in ("<module>", "_run_module_as_main")
        for stack in sign.error
        if stack.frames
    )


def _ended_the_job(sign: Failure, facts: Facts) -> bool:
    """Status 1 is Python's for an uncaught exception. Output after it was in another process's buffer."""
    if not (facts.job and facts.job.status == 1 and sign.error and sign.error[-1] is facts.stacks[-1]):
        return False
    return _reaches_the_top(sign) and not facts.first(Kind.FINISHED)


def _was_superseded(sign: Failure, signs: list[Failure]) -> bool:
    """A process dies once. An exception that another, unrelated one follows was caught.

    Two that start from the same line are two ranks sharing one log.
    """
    if not sign.error:
        return False
    # What follows a thread's death, or an error that was only printed, may be its consequence.
    may_have_sequels = sign.error[0].in_side_thread or not sign.frames
    least = Weight.PROGRAMMING_ERROR if may_have_sequels else Weight.UNFAMILIAR_EXCEPTION
    return any(
        other.weight >= least
        and other.frames
        and not other.error[0].in_side_thread
        and other.error[0].start.offset > sign.error[-1].end
        and _same_process(sign, other)
        and _entry(sign) != _entry(other)
        for other in signs
    )


def _entry(sign: Failure) -> tuple[str, int] | None:
    frames = sign.error[-1].frames
    return (frames[0].path, frames[0].line) if frames else None


def _same_process(one: Failure, other: Failure) -> bool:
    return (one.source.file, one.source.rank) == (other.source.file, other.source.rank)

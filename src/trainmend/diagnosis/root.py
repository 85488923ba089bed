"""Picks, among all the errors that a log shows, the one that ended the run: the root, not the last."""

from typing import NamedTuple

from trainmend.diagnosis.signs import Sign, find_signs
from trainmend.diagnosis.survival import was_survived
from trainmend.diagnosis.symptoms import (
    EXPLAINED_BY,
    EXPLAINS_A_GIST,
    EXPLAINS_ANY_EXCEPTION,
    SYMPTOMS,
    Weight,
)
from trainmend.facts import Facts, Kind

_PRECEDENCE = {kind: index for index, kind in enumerate(SYMPTOMS)}
_JUST_BEFORE = 2500  # characters
_CLEAR = 60  # per cent of the votes
_SAYS_NOTHING = (Kind.ABORTED, Kind.CHILD_FAILED, Kind.READER_FAILED)
_ONLY_MISTAKES = ("NameError", "SyntaxError", "IndentationError")


class Signs(NamedTuple):
    standing: list[Sign]  # the root first
    survived: list[Sign]  # warnings too
    unheeded: list[Sign]  # warnings after which no training is reported


def weigh_signs(facts: Facts) -> Signs:
    found = find_signs(facts)
    signs = Signs([], [], [])
    for sign in found:
        is_over = was_survived(sign, found, facts)
        signs[1 if is_over else 2 if sign.weight is Weight.WARNED else 0].append(sign)
    standing = signs.standing
    if facts.watched and facts.watched.first_log:
        standing[:] = _from_the_first_rank(found, standing, facts.watched.first_log)
    standing.sort(key=_root_first)
    candidates = [*standing[1:], *signs.unheeded]
    while standing and (deeper := _explanation(standing[0], candidates)):
        candidates.remove(deeper)
        if deeper in standing:
            standing.remove(deeper)
        standing.insert(0, deeper._replace(weight=max(deeper.weight, Weight.LOGGED)))
    if standing and not standing[0].error:
        # A symptom that was only logged borrows its place in the code from the exception that followed.
        # A watched job's stack dump may be in a log of its own.
        root = standing[0]
        sequels = (
            sign.error
            for sign in sorted(standing, key=_is_an_idle_thread)
            if sign.frames and (facts.job or sign.source.file == root.source.file)
            if root.source.process.rank in (sign.source.process.rank, None)
            and sign.kind is not Kind.CHILD_FAILED
        )
        standing[0] = root._replace(error=next(sequels, ()))
    return signs


def _is_an_idle_thread(sign: Sign) -> bool:
    """A stack dump shows every thread, and libraries have some of their own."""
    return not (sign.raised or sign.users_frame)


def _from_the_first_rank(found: list[Sign], standing: list[Sign], log: str) -> list[Sign]:
    """Where the order of the failures is known, the other ranks' exceptions only follow from the first."""
    own = [sign for sign in found if sign.source.file == log and sign.weight > Weight.WARNED]
    others = [sign for sign in standing if sign.source.file != log]
    if any(sign.weight > Weight.VAGUE for sign in own):
        others = [sign for sign in others if not sign.error and sign.weight > Weight.ECHO]
    return own + others


def _root_first(sign: Sign) -> tuple[int, ...]:
    """By weight, then by kind, then by how much it says. Otherwise the earlier comes first."""
    if not sign.symptom:
        return -sign.weight, len(_PRECEDENCE) + 1
    if sign.is_inferred:
        return -sign.weight, len(_PRECEDENCE), -sign.share
    return -sign.weight, _PRECEDENCE[sign.symptom.kind], -len(sign.symptom.details)


def _explanation(sign: Sign, others: list[Sign]) -> Sign | None:
    """What lies behind `sign`, among the errors that are less prominent and the warnings."""
    named = [other for other in others if not other.is_inferred]
    kinds = EXPLAINED_BY.get(sign.kind, ()) if sign.kind else ()
    if found := _first_of(kinds, others if sign.weight <= Weight.VAGUE else named):
        return found
    just_before = [other for other in named if _is_just_before(other, sign)]
    if sign.kind in _SAYS_NOTHING or sign.weight is Weight.UNFAMILIAR_EXCEPTION:
        lines = [
            other
            for other in others
            if other.is_inferred and not other.error and _is_just_before(other, sign)
        ]
        return _first_of(EXPLAINS_ANY_EXCEPTION, just_before) or max(
            lines, key=lambda line: line.share, default=None
        )
    if sign.raised and sign.raised.name in _ONLY_MISTAKES:
        return None
    if sign.weight is Weight.PROGRAMMING_ERROR or 0 < sign.share < _CLEAR:
        return _first_of(EXPLAINS_ANY_EXCEPTION, just_before) or next(
            (other for other in just_before if other.weight is Weight.LOGGED), None
        )
    return _first_of(EXPLAINS_A_GIST, just_before) if sign.is_inferred else None


def _is_just_before(other: Sign, sign: Sign) -> bool:
    start = sign.error[0].start if sign.error else sign.source
    on_its_line = (other.source.file, other.source.text) == (start.file, start.text)
    return on_its_line or (
        other.source.file == start.file and 0 < start.offset - other.source.offset < _JUST_BEFORE
    )


def _first_of(kinds: tuple[Kind, ...], signs: list[Sign]) -> Sign | None:
    return next((sign for kind in kinds for sign in signs if sign.kind is kind), None)

"""Which ranks wait for others, where a stack alone cannot tell.

A GPU's collective call returns at once. The rank blocks on some later line, and keeps a core busy there. But
the process groups count the calls that each member has begun, and one that has begun more waits for the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

from trainmend.diagnosis.ranks.groups import grouped
from trainmend.watched import Doing, Fate, Rank

_MAY_SPIN = (Doing.OTHER, Doing.SAVING, Doing.EVALUATING, Doing.IN_A_LIBRARY)


def compared(ranks: Sequence[Rank]) -> tuple[Rank, ...]:
    """With what the counts of the device's process groups add to each."""
    counts = {}
    for name, members in _members(ranks).items():
        if "ccl" in name:  # Gloo's calls block, and it counts sends too, which need not be the same for all
            begun = [member.groups[name] for member in members]
            counts[name] = min(begun), max(begun)

    def placed(rank: Rank) -> Rank:
        spans = [(calls, *counts[name]) for name, calls in rank.groups.items() if name in counts]
        if any(calls > fewest for calls, fewest, _ in spans):
            return replace(rank, lead=1, doing=Doing.READING_RESULT if _spins(rank) else rank.doing)
        return replace(rank, lead=-1) if any(calls < most for calls, _, most in spans) else rank

    return tuple(map(placed, ranks))


def split(ranks: Sequence[Rank]) -> tuple[list[Rank], list[Rank]]:
    """Those that wait for others, and the rest."""
    presumed = set(map(id, _presumed_waiting(ranks)))
    waiting: list[Rank] = []
    rest: list[Rank] = []
    for rank in ranks:
        waits = rank.fate is Fate.GAVE_UP or (rank.fate is Fate.RUNNING and rank.waits)
        (waiting if waits or id(rank) in presumed else rest).append(rank)
    return waiting, rest


def in_deadlock(ranks: Sequence[Rank]) -> Sequence[Rank]:
    """The smallest process group in which two members wait for each other. All other ranks only queue up."""
    for name, members in sorted(_members(ranks).items(), key=lambda item: len(item[1])):
        in_order = sorted(members, key=lambda rank: rank.groups[name])
        behind, ahead = in_order[0], in_order[-1]
        is_mutual = any(calls > ahead.groups.get(other, calls) for other, calls in behind.groups.items())
        if is_mutual and ahead.groups[name] > behind.groups[name]:
            return members
    return ranks


def _presumed_waiting(ranks: Sequence[Rank]) -> list[Rank]:
    """With no counts: busy ranks, if another is plainly stuck, or if they are most ranks and on one line."""
    spinning = [rank for rank in ranks if _spins(rank) and rank.has_trained and rank.lead >= 0]
    has_idle_waits = any(rank.waits and rank.is_still and not rank.computing for rank in ranks)
    if not spinning or has_idle_waits:
        return []
    if any(not rank.waits and rank.is_alive and (rank.lead < 0 or not _spins(rank)) for rank in ranks):
        return spinning
    largest = grouped(spinning)[0]
    return largest if len(largest) < len(ranks) < 2 * len(largest) else []


def _spins(rank: Rank) -> bool:
    is_able = rank.fate in (Fate.RUNNING, Fate.GAVE_UP, Fate.DIED) and (rank.world or 1) > 1
    return is_able and rank.computing and not rank.on_cpu and rank.doing in _MAY_SPIN


def _members(ranks: Sequence[Rank]) -> dict[str, list[Rank]]:
    members: dict[str, list[Rank]] = {}
    for rank in ranks:
        for name in rank.groups:
            members.setdefault(name, []).append(rank)
    return members

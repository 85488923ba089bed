"""Where the ranks stood when the first of them gave up waiting. What they did after that says nothing."""

from dataclasses import replace

from trainmend.diagnosis.ranks.first import launcher_noticed, when
from trainmend.diagnosis.ranks.groups import grouped
from trainmend.diagnosis.ranks.paths import left_for_good
from trainmend.watched import Doing, Fate, Rank, Watched

_TOGETHER = 5.0  # seconds. Ranks that were in the call hear within this time that another has left it.


def considered(watched: Watched) -> list[Rank]:
    """Those of a hang as they are. Empty if the job ended, and no rank had waited in vain."""
    if watched.hung_for:
        return list(watched.ranks)
    first = min((rank for rank in watched.ranks if rank.fate is Fate.GAVE_UP), key=when, default=None)
    if first is None:
        return []
    noticed = launcher_noticed(watched.ranks)
    stood, others = [], []
    for rank in watched.ranks:
        if rank.fate is Fate.FINISHED:
            stood += [rank] if when(rank) <= noticed else []
        elif _came_late(rank, first):
            others.append(replace(rank, fate=Fate.RUNNING, doing=Doing.UNKNOWN, path=(), still=0.0))
        elif rank.fate is Fate.GAVE_UP or rank.waits or rank.is_still or left_for_good(rank, first):
            stood.append(_as_it_stood(rank))
        else:
            others.append(_as_it_stood(rank))
    if len(grouped(stood)) > 1:
        return stood
    if first.timed_out:  # then those that were still at work are why
        return stood + others
    unheard = [rank for rank in others if not rank.gone_at and rank.heard_at <= when(first)]
    is_one_machine = len({rank.machine for rank in unheard}) == 1
    return stood + [replace(rank, fate=Fate.SILENT) for rank in unheard if is_one_machine]


def _came_late(rank: Rank, first: Rank) -> bool:
    """It reached the call only when the others had timed out, and were gone."""
    found_nobody = rank.fate is Fate.GAVE_UP and not rank.timed_out
    return first.timed_out and found_nobody and when(rank) > (first.gone_at or when(first)) + _TOGETHER


def _as_it_stood(rank: Rank) -> Rank:
    """The launcher ends every rank, and NCCL's watchdog may abort the one that the others waited for."""
    was_awaited = not (rank.error or rank.waits) and (rank.lead < 0 or rank.doing is Doing.LOADING)
    is_ended = rank.fate in (Fate.DIED, Fate.RAISED) or (rank.fate is Fate.GAVE_UP and was_awaited)
    return replace(rank, fate=Fate.RUNNING) if is_ended else rank

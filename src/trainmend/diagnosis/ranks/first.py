"""Which rank failed first. The others then lose their peer, or are ended by the launcher."""

import signal
from collections.abc import Sequence

from trainmend.watched import Fate, Rank

_ASKED_TO_STOP = (-signal.SIGTERM, -signal.SIGINT)
_STOP_SPREADS = 30.0  # seconds, for a launcher notes a signal only once it has ended its ranks
_NEVER = float("inf")
_ONE_POLL = 1.0  # seconds. A launcher looks at its ranks in turn, and waits longer before it sends SIGKILL.


def first_to_fail(ranks: Sequence[Rank], stopped_at: float = _NEVER) -> Rank | None:
    """None if every rank only waited for another, or if someone stopped the whole job."""
    noticed = launcher_noticed(ranks)
    own = [rank for rank in ranks if rank.fate is Fate.RAISED]
    own += [rank for rank in ranks if rank.fate is Fate.DIED and _when(rank) <= noticed + _grace(rank)]
    return min((rank for rank in own if _when(rank) < stopped_at - _margin(rank)), key=_when, default=None)


def launcher_noticed(ranks: Sequence[Rank]) -> float:
    """From this moment on, a rank's end may be the launcher's doing."""
    return min((rank.gone_at for rank in ranks if rank.status and rank.gone_at), default=_NEVER)


def _when(rank: Rank) -> float:
    return rank.failed_at or rank.gone_at or 0.0


def _margin(rank: Rank) -> float:
    """A signal that is sent to the whole job reaches its processes one by one."""
    return _STOP_SPREADS if rank.fate is Fate.DIED and rank.status in _ASKED_TO_STOP else 0.0


def _grace(rank: Rank) -> float:
    return 0.0 if rank.status in _ASKED_TO_STOP or rank.failed_at else _ONE_POLL

"""Which rank failed first. The others then lose their peer, or are ended by the launcher."""

import re
import signal
from collections.abc import Sequence

from trainmend.watched import Fate, Rank

_ASKED_TO_STOP = (-signal.SIGTERM, -signal.SIGINT)
_OF_BEING_STOPPED = r"SignalException|SIGTERM|signal:? (?:15|Terminated)|exited unexpectedly"
_STOP_SPREADS = 30.0  # seconds, for a launcher notes a signal only once it has ended its ranks
_NEVER = float("inf")
_ONE_POLL = 1.0  # seconds. A launcher looks at its ranks in turn, and waits longer before it sends SIGKILL.


def first_to_fail(ranks: Sequence[Rank], stopped_at: float = _NEVER) -> Rank | None:
    """None if every rank only waited for another, or if someone stopped the whole job."""
    noticed = launcher_noticed(ranks)
    own = [rank for rank in ranks if rank.fate is Fate.RAISED and not _was_stopped(rank, noticed)]
    own += [rank for rank in ranks if rank.fate is Fate.DIED and when(rank) <= noticed + _grace(rank)]
    return min((rank for rank in own if when(rank) < stopped_at - _margin(rank)), key=when, default=None)


def launcher_noticed(ranks: Sequence[Rank]) -> float:
    """From this moment on, a rank's end may be the launcher's doing."""
    return min((rank.gone_at for rank in ranks if rank.status and rank.gone_at), default=_NEVER)


def when(rank: Rank) -> float:
    return rank.failed_at or rank.gone_at or 0.0


def _was_stopped(rank: Rank, noticed: float) -> bool:
    """A handler, or a loader whose workers got it too, turns the launcher's signal into an exception."""
    return when(rank) > noticed and bool(re.search(_OF_BEING_STOPPED, rank.error))


def _margin(rank: Rank) -> float:
    """A signal that is sent to the whole job reaches its processes one by one."""
    return _STOP_SPREADS if rank.fate is Fate.DIED and rank.status in _ASKED_TO_STOP else 0.0


def _grace(rank: Rank) -> float:
    return 0.0 if rank.status in _ASKED_TO_STOP or rank.failed_at else _ONE_POLL

"""What went wrong while a batch was loaded, worked out afterwards so that a sound batch costs nothing."""

import dis
import inspect
import linecache
import operator
import signal
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from trainmend.lookout.places import is_users, place_of, without_our_frames
from trainmend.observed import Place

_LONGEST_INDEX = 80
_LONGEST_ERROR = 500
_SIGNALS = ("SIGCHLD", "SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True)
class Failure:
    """Plain data, since a worker sends it to the training process."""

    error: str
    place: Place | None
    indices: tuple[int | str, ...]
    culprit: int | None  # where the sample that raised is among the indices
    in_collate: bool


def plain(index: Any) -> int | str:
    """An index may be anything: a NumPy integer, a tensor, a file's name, a pair."""
    if getattr(index, "is_cuda", False):
        return "(on the GPU)"  # reading it would wait for a card that may be stuck
    try:
        return int(operator.index(index))
    except (TypeError, ValueError, RuntimeError):
        text = str(index)
        return text if len(text) <= _LONGEST_INDEX else "…" + text[1 - _LONGEST_INDEX :]


def listed(order: Any, batched: bool) -> Sequence[object]:
    """The samples in what a sampler gave. A generator must not be used up, so it has none."""
    if isinstance(order, list):
        return order
    if getattr(order, "ndim", 0) or (batched and isinstance(order, Sequence)):
        return list(order)
    return () if batched else (order,)


def describe(
    error: BaseException, indices: Sequence[object], cursor: Iterator[object] | None, keys: Sequence[object]
) -> Failure | None:
    """`cursor` was run over `indices` by the loader; without one, `__getitem__` knows them as `keys`."""
    frames = list(traceback.walk_tb(without_our_frames(error.__traceback__)))
    if not frames or _raised_by_a_signal([frame for frame, _ in frames]):
        return None
    fetch, line = frames[0]
    in_collate = "collate_fn" in linecache.getline(fetch.f_code.co_filename, line)
    if in_collate:
        culprit = None
    elif cursor is not None:
        culprit = _last_taken(cursor)
    else:
        culprit = 0 if len(indices) == 1 else _asked_for([frame for frame, _ in frames], keys)
    users = [place_of(frame, line) for frame, line in frames if is_users(frame.f_code.co_filename)]
    words = f"{type(error).__name__}: {error}"[:_LONGEST_ERROR].removesuffix(": ")
    return Failure(words, users[-1] if users else None, tuple(map(plain, indices)), culprit, in_collate)


def _raised_by_a_signal(frames: list[FrameType]) -> bool:
    """A handler's exception, such as that for a dead worker, lands in whatever happens to be running."""
    handlers = [signal.getsignal(getattr(signal, name)) for name in _SIGNALS if hasattr(signal, name)]
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame in frames)


def _last_taken(cursor: Any) -> int | None:
    """A list's iterator pickles with its position, until it has run out."""
    state = cursor.__reduce__()
    return state[2] - 1 if len(state) > 2 and state[2] else None


def _asked_for(frames: list[FrameType], keys: Sequence[object]) -> int | None:
    """A data set that loads whole batches often still goes through its own `__getitem__`."""
    frame = next((frame for frame in frames if frame.f_code.co_name == "__getitem__"), None)
    if frame is None or len(arguments := inspect.getargs(frame.f_code).args) < 2:
        return None
    name = arguments[1]
    for step in dis.get_instructions(frame.f_code):
        targets = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF")) and name in targets:
            return None  # it may no longer hold what was asked for
    asked, known = plain(frame.f_locals.get(name)), [plain(key) for key in keys]
    return known.index(asked) if asked in known else None

"""How a job draws from a loader, read from the frames that draw."""

import dis
import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from trainmend.lookout.places import is_ours

_DEEPEST = 12  # wrappers between the training loop and the loader


@dataclass
class Habit:
    ahead: int = 0  # steps that are drawn before their turn
    stride: int = 1  # batches drawn for each step, of which this rank uses the first
    group: int = 1  # steps that are drawn at once, then trained on one by one
    may_prefetch: bool = False  # by its name alone; the second draw will tell


def habit_of(frame: FrameType | None) -> Habit:
    """To be asked at a pass's first draw.

    Reading a frame's variables keeps their values alive, so it is done only where they hold no batch yet.
    """
    habit = Habit()
    for _, caller in zip(range(_DEEPEST), _callers(frame), strict=False):
        code, module = caller.f_code, str(caller.f_globals.get("__name__"))
        if module == "accelerate.data_loader":
            if "next_batch" in code.co_varnames:
                habit.ahead += 1
            elif code.co_name == "_fetch_batches":
                loader = caller.f_locals["self"]
                is_shared = loader.split_batches or getattr(loader, "submesh_tp", None)
                habit.stride = 1 if is_shared else loader.state.num_processes
        elif module.endswith(".loops.fetchers"):  # Lightning reads ahead if the loader has no length
            if code.co_name == "__iter__":
                habit.ahead += getattr(caller.f_locals["self"], "prefetch_batches", 0)
        elif code.co_name == "get_batch_samples" and module.startswith("transformers."):
            habit.group = max(1, caller.f_locals.get("num_batches", 1))
        elif any(
            word in getattr(code, "co_qualname", code.co_name).lower() for word in ("prefetch", "preload")
        ):
            habit.may_prefetch = True
    return habit


def needs_every_batch(frame: FrameType | None) -> bool:
    """A `for` loop takes what comes. Code that calls `next` may count, and `zip` pairs by position."""
    for caller in _callers(frame):
        code = caller.f_code
        if not _is_looping(caller) and {"next", "__next__"} & set(code.co_names):
            return True
        if "zip(" in linecache.getline(code.co_filename, caller.f_lineno):
            return True
        if not (code.co_flags & inspect.CO_GENERATOR or code.co_name == "__next__"):
            break
    return False


def _is_looping(frame: FrameType) -> bool:
    """Python 3.12 may point into the blank cache that follows the instruction."""
    operations = frame.f_code.co_code[: frame.f_lasti + 1 : 2].rstrip(b"\0")
    return dis.opname[operations[-1]] == "FOR_ITER"


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if not is_ours(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back

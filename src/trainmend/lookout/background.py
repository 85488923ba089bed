"""Our own threads inside the job."""

import gc
import operator
import os
import signal
import sys
import threading
from _thread import get_ident, start_new_thread  # by name, since gevent replaces them
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def start_unseen(function: Callable[[], None], hears: int | None = None) -> None:
    """In a thread that `threading` does not list, and that takes none of the job's signals."""
    if not hasattr(signal, "pthread_sigmask"):
        start_new_thread(function, ())
        return
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, hears}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def of_other_threads(question: Callable[[], dict[int, T]]) -> dict[int, T]:
    """Asks `sys._current_frames` or `sys._current_exceptions`.

    Our own frame is left out: in a variable of ours it would make a cycle, which would keep the job's frames,
    and their tensors, until the next collection.
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        answers = question()
    else:
        # A collection inside the call can deadlock (CPython 106883). `map` makes all three calls without
        # letting another thread run, so the job never finds its collector off.
        _, answers, _ = map(operator.methodcaller("__call__"), (gc.disable, question, gc.enable))
    answers.pop(get_ident(), None)
    return answers


def is_last_tick() -> bool:
    """That one is made by the main thread, as the process leaves."""
    return threading.get_ident() == threading.main_thread().ident


def in_forked_children(start_over: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_over)

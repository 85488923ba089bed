"""Our own threads inside the job."""

import _thread
import os
import signal
import threading
from collections.abc import Callable


def start_unseen(function: Callable[[], None]) -> None:
    """In a thread that `threading` does not list, and that takes none of the job's signals."""
    if not hasattr(signal, "pthread_sigmask"):
        _thread.start_new_thread(function, ())
        return
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def is_last_tick() -> bool:
    """That one is made by the main thread, as the process leaves."""
    return threading.get_ident() == threading.main_thread().ident


def in_forked_children(start_over: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_over)

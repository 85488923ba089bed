"""Stacks that the interpreter writes without running any Python: at a crash, at SIGTERM, and on request.

The request is for a process whose native code keeps the interpreter's lock, so that our thread cannot run.
"""

import contextlib
import faulthandler
import functools
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CRASH, ASKED = ".crash", ".stacks"  # suffixes
REQUEST = signal.SIGRTMAX - 5 if hasattr(signal, "SIGRTMAX") else None
_OUT_OF_THE_WAY = (250, 60, 3)  # descriptors, the first that the job's limit allows


class Dumps:
    def __init__(self, stem: Path) -> None:
        self._files: dict[str, tuple[int, os.stat_result]] = {}
        with contextlib.suppress(OSError):
            if not faulthandler.is_enabled():
                self._open(stem, CRASH)
            if REQUEST and signal.getsignal(REQUEST) is signal.SIG_DFL:
                faulthandler.register(REQUEST, self._open(stem, ASKED), all_threads=True)
        self._enable, self._is_enabled = faulthandler.enable, faulthandler.is_enabled
        self._register: Any = getattr(faulthandler, "register", None)  # Windows has none
        self._may_take_sigterm = ASKED in self._files
        self._step_in()
        self._give_way()

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Around code that puts its own handlers in place of ours. They then run after ours."""
        if CRASH in self._files:
            faulthandler.disable()
        self._let_go_of_sigterm()
        try:
            yield
        finally:
            self._step_in()

    def forked(self) -> None:
        """Pools end their workers with SIGTERM, and those stacks are not the parent's."""
        self._redirect(ASKED, Path(os.devnull))

    def move_to(self, stem: Path) -> None:
        for suffix in self._files:
            self._redirect(suffix, stem.with_suffix(suffix))

    def check(self) -> None:
        """The job may close every descriptor. Its next file with our number must not get our dumps."""
        for suffix, (descriptor, ours) in list(self._files.items()):
            if not _is_still(descriptor, ours):
                if suffix == CRASH:
                    faulthandler.disable()
                elif REQUEST:
                    faulthandler.unregister(REQUEST)
                    self._let_go_of_sigterm()
                    self._may_take_sigterm = False
                del self._files[suffix]

    def _let_go_of_sigterm(self) -> None:
        if self._may_take_sigterm and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)

    def _step_in(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if CRASH in self._files and not self._is_enabled():
                self._enable(self._files[CRASH][0])
            if self._may_take_sigterm and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                # The signal still ends the process.
                self._register(signal.SIGTERM, self._files[ASKED][0], all_threads=False, chain=True)

    def _give_way(self) -> None:
        """To the job, `faulthandler` is as if nobody had used it."""

        @functools.wraps(self._enable)
        def enable(*args: Any, **kwargs: Any) -> None:
            self._enable(*args, **kwargs)
            self._files.pop(CRASH, None)

        @functools.wraps(self._is_enabled)
        def is_enabled() -> bool:
            return CRASH not in self._files and self._is_enabled()

        @functools.wraps(self._register)
        def register(signum: int, *args: Any, **kwargs: Any) -> None:
            if signum == signal.SIGTERM and self._may_take_sigterm:
                self._may_take_sigterm = False
                handler = signal.getsignal(signum)
                faulthandler.unregister(signum)  # this puts back the handler that we found
                if handler not in (signal.SIG_DFL, None):
                    signal.signal(signum, handler)
            self._register(signum, *args, **kwargs)

        faulthandler.enable, faulthandler.is_enabled = enable, is_enabled
        if self._register:
            faulthandler.register = register

    def _open(self, stem: Path, suffix: str) -> int:
        descriptor = _moved_up(_append_to(stem.with_suffix(suffix)))
        self._files[suffix] = descriptor, os.fstat(descriptor)
        return descriptor

    def _redirect(self, suffix: str, path: Path) -> None:
        with contextlib.suppress(OSError, KeyError):
            descriptor, ours = self._files[suffix]
            if _is_still(descriptor, ours):
                new = _append_to(path)
                os.dup2(new, descriptor, inheritable=False)
                os.close(new)
                self._files[suffix] = descriptor, os.fstat(descriptor)


def _is_still(descriptor: int, ours: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), ours)
    except OSError:
        return False


def _moved_up(descriptor: int) -> int:
    """A low number would be a closed stdout's, or the first that the job reuses after closing them all."""
    with contextlib.suppress(ImportError):
        import fcntl

        for lowest in _OUT_OF_THE_WAY:
            with contextlib.suppress(OSError):
                moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)
                os.close(descriptor)
                return moved
    return descriptor


def _append_to(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

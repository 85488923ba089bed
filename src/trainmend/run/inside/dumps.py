"""Stacks that the interpreter writes without running any Python: at a crash, at SIGTERM, and on request.

The request is for a process whose native code keeps the interpreter's lock, so that our thread cannot run.
"""

import contextlib
import faulthandler
import functools
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

CRASH, ASKED = ".crash", ".stacks"  # suffixes
REQUEST = signal.SIGRTMAX - 5 if hasattr(signal, "SIGRTMAX") else None


class Dumps:
    def __init__(self, stem: Path) -> None:
        self._files: dict[str, tuple[int, os.stat_result]] = {}
        with contextlib.suppress(OSError):
            if not faulthandler.is_enabled():
                self._open(stem, CRASH)
            if REQUEST and signal.getsignal(REQUEST) is signal.SIG_DFL:
                faulthandler.register(REQUEST, self._open(stem, ASKED), all_threads=True)
        self._enable = faulthandler.enable
        self._step_in()
        faulthandler.enable = self._giving_way(faulthandler.enable)

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Around code that puts its own handlers in place of ours. They then run after ours."""
        if CRASH in self._files:
            faulthandler.disable()
        if ASKED in self._files and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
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

    def _step_in(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if CRASH in self._files and not faulthandler.is_enabled():
                self._enable(self._files[CRASH][0])
            if ASKED in self._files and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                # The signal still ends the process.
                faulthandler.register(signal.SIGTERM, self._files[ASKED][0], all_threads=False, chain=True)

    def _giving_way(self, enable: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(enable)
        def enable_for_the_job(*args: object, **kwargs: object) -> None:
            self._files.pop(CRASH, None)
            enable(*args, **kwargs)

        return enable_for_the_job

    def _open(self, stem: Path, suffix: str) -> int:
        descriptor = _append_to(stem.with_suffix(suffix))
        self._files[suffix] = descriptor, os.fstat(descriptor)
        return descriptor

    def _redirect(self, suffix: str, path: Path) -> None:
        with contextlib.suppress(OSError, KeyError):
            descriptor, ours = self._files[suffix]
            if os.path.samestat(os.fstat(descriptor), ours):  # the job may have closed it, and used it again
                new = _append_to(path)
                os.dup2(new, descriptor, inheritable=False)
                os.close(new)
                self._files[suffix] = descriptor, os.fstat(descriptor)


def _append_to(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

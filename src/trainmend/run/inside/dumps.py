"""Stacks that the interpreter writes without running any Python: at a crash, at SIGTERM, and on request.

The request is for a process whose native code keeps the interpreter's lock, so that our thread cannot run.
"""

import contextlib
import faulthandler
import os
import signal
from pathlib import Path

CRASH, ASKED = ".crash", ".stacks"  # suffixes
REQUEST = signal.SIGRTMAX - 5 if hasattr(signal, "SIGRTMAX") else None


class Dumps:
    def __init__(self, stem: Path) -> None:
        self._files: dict[str, tuple[int, os.stat_result]] = {}
        with contextlib.suppress(OSError):
            if not faulthandler.is_enabled():
                faulthandler.enable(self._open(stem, CRASH))
            if REQUEST and signal.getsignal(REQUEST) is signal.SIG_DFL:
                descriptor = self._open(stem, ASKED)
                faulthandler.register(REQUEST, descriptor, all_threads=True)
                if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:  # it still ends the process
                    faulthandler.register(signal.SIGTERM, descriptor, all_threads=False, chain=True)

    def forked(self) -> None:
        """Pools end their workers with SIGTERM, and those stacks are not the parent's."""
        self._redirect(ASKED, Path(os.devnull))

    def move_to(self, stem: Path) -> None:
        for suffix in self._files:
            self._redirect(suffix, stem.with_suffix(suffix))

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

"""Gives the job each signal once, whether it was sent to us alone or to all of our process group."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType


def _named(names: str) -> list[int]:
    return [getattr(signal, f"SIG{name}") for name in names.split() if hasattr(signal, f"SIG{name}")]


STOPPING = _named("HUP INT QUIT TERM")
_REAL_TIME = range(signal.SIGRTMIN, signal.SIGRTMAX + 1) if hasattr(signal, "SIGRTMIN") else ()
_FORWARDED = [*STOPPING, *_named("USR1 USR2 ALRM XCPU URG ABRT PWR VTALRM PROF IO"), *_REAL_TIME]
_BROADCAST_SECONDS = 0.05  # Slurm and systemd signal a job's processes one by one


@contextlib.contextmanager
def deaf() -> Iterator[None]:
    """A thread or a process that is started here takes none of the signals that we pass on."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Witness:
    """An idle process beside the job, with its signals blocked, so that any it was sent stay visible.

    A signal does not say whom else it went to, and a second Ctrl-C would interrupt the job's own clean-up.
    """

    def __init__(self) -> None:
        with deaf():
            self._process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

    def received(self) -> set[int]:
        lines = Path(f"/proc/{self._process.pid}/status").read_bytes().splitlines()
        pending = next((int(line.split()[1], 16) for line in lines if line.startswith(b"ShdPnd:")), 0)
        return {number for number in _FORWARDED if pending >> (number - 1) & 1}

    def dismiss(self) -> None:
        self._process.communicate()


class Forwarder:
    """Make one before the job starts, and let it `wait` for the job."""

    def __init__(self, heard: Callable[[int], None]) -> None:
        self._heard = heard
        self._job: subprocess.Popen[bytes] | None = None
        self._waiting: list[int] = []
        self._broadcast: set[int] = set()
        self._busy = True
        self._witness: _Witness | None = None
        # One that is ignored, as under nohup, stays so for the job.
        wanted = [number for number in _FORWARDED if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._handle) for number in wanted}
        for number in _named("CHLD"):
            signal.signal(number, signal.SIG_DFL)  # if it is ignored, the job's status is thrown away

    def wait(self, job: "subprocess.Popen[bytes]") -> int:
        self._job = job
        self._replace_witness()
        self._forward()
        status = job.wait()
        self._busy = True
        if self._witness:
            self._witness.dismiss()
        for number in self._handlers.keys() & STOPPING:  # a late warning of Slurm's must not end us
            signal.signal(number, self._handlers[number])
        return status

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._heard(number)
        self._waiting.append(number)
        if not self._busy:
            self._forward()

    def _forward(self) -> None:
        assert self._job is not None
        self._busy = True
        while self._waiting:
            number = self._waiting.pop(0)
            if not self._reached_job(number):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._job.pid, number)
        self._broadcast.clear()
        self._busy = False

    def _reached_job(self, number: int) -> bool:
        if self._witness is None:
            return number == signal.SIGINT and os.isatty(0)  # most likely Ctrl-C, which all of us get
        time.sleep(_BROADCAST_SECONDS)
        with contextlib.suppress(OSError):
            if received := self._witness.received():
                self._broadcast |= received
                self._replace_witness()
        return number in self._broadcast

    def _replace_witness(self) -> None:
        old, self._witness = self._witness, None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._witness = _Witness()
        if old:
            old.dismiss()


def die_like_the_job(number: int) -> int:
    """End by the signal that ended the job. Returns the shell's status for it, should we survive."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump would replace the job's
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number

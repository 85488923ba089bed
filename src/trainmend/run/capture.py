"""Gets a copy of the job's stderr without changing what the job, or its reader, sees.

A file is read back afterwards. A pipe is fed through a relay, so the job still has a pipe. A
terminal is left alone, and the guests copy what Python writes to it.
"""

import contextlib
import os
import select
import signal
import stat
from pathlib import Path

from trainmend.run import tail

_DRAIN_SECONDS = 2  # a process that the job left behind may hold the pipe open for ever


class Capture:
    def __init__(self, folder: Path) -> None:
        self.stdout: int | None = None  # what to give the job; None is our own
        self.stderr: int | None = None
        self._log = folder / tail.STDERR_LOG
        self._file: int | None = None
        self._start = 0
        self._relay: tuple[int, int] | None = None
        with contextlib.suppress(OSError):  # stderr is closed, or cannot be read
            status = os.fstat(2)
            if stat.S_ISREG(status.st_mode):
                self._file, self._start = os.open("/proc/self/fd/2", os.O_RDONLY), status.st_size
            elif hasattr(os, "fork") and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
                merged = os.path.samestat(status, os.fstat(1))
                self._start_relay()
                self.stdout = self.stderr if merged else None  # two pipes would reorder the lines

    @property
    def is_a_file(self) -> bool:
        return self._file is not None

    @property
    def needs_guests(self) -> bool:
        return self._file is None and self._relay is None

    def job_started(self) -> None:
        if self.stderr is not None:
            os.close(self.stderr)

    def drain(self) -> None:
        """Wait until the job's last words are out, so that ours follow them."""
        if self._relay:
            process, alive = self._relay
            while not select.select([alive], [], [], _DRAIN_SECONDS)[0]:
                if select.select([], [2], [], 0)[1]:  # it is not just a slow reader
                    return
            os.waitpid(process, 0)

    def text(self) -> bytes:
        if self._file is None:
            return tail.read(self._log)
        end = os.fstat(self._file).st_size
        return os.pread(self._file, tail.LIMIT, max(min(self._start, end), end - tail.LIMIT))

    def _start_relay(self) -> None:
        """A process of its own, so that the job can go on writing even if we are killed."""
        source, sink = os.pipe()
        alive, held = os.pipe()
        if (process := os.fork()) == 0:
            try:
                os.setsid()
                for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                    signal.signal(number, signal.SIG_IGN)  # it ends when the job's output does
                _close_all_but(2, source, held)  # whoever reads the others waits for them to close
                _relay(source, self._log)
            finally:
                os._exit(0)
        os.close(source)
        os.close(held)
        self.stderr, self._relay = sink, (process, alive)


def _close_all_but(*kept: int) -> None:
    highest = 1023
    with contextlib.suppress(OSError):
        highest = max(int(entry.name) for entry in Path("/dev/fd").iterdir())
    for descriptor in set(range(highest + 1)).difference(kept):
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _relay(source: int, log: Path) -> None:
    while data := os.read(source, 1 << 16):
        tail.append(log, data)
        while data:
            select.select([], [2], [])
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(2, data) :]

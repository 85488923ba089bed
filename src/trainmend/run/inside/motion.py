"""Tells whether this process is getting anywhere, from what a thread beside it can see."""

import contextlib
import sys
import time
from collections import deque
from pathlib import Path

from trainmend.run.inside.stacks import Lines, users_part
from trainmend.sizes import KIB

TICK = 0.5  # seconds between two looks
_BUSY = 0.05  # of a core
_A_FILE = 256 * KIB  # written between two looks: more than a log, so a checkpoint or a download
_MOST_POSITIONS = 10_000


class Motion:
    def __init__(self, thread: int) -> None:
        self.still = self.quiet = 0.0
        self._io = Path(f"/proc/self/task/{thread}/io")
        self._counts: object = None
        self._modules = self._read = self._written = 0
        self._seen: set[tuple[Lines, ...]] = set()
        self._last: Lines = ()
        self._looked = time.monotonic()
        self._spent: deque[tuple[float, float]] = deque([(self._looked, time.process_time())], maxlen=5)

    @property
    def computing(self) -> bool:
        (since, before), (until, after) = self._spent[0], self._spent[-1]
        return after - before > _BUSY * (until - since)

    def counted(self, counts: object) -> bool:
        """Begin a look. True if the job's counts have moved, and nothing more need be asked."""
        now = time.monotonic()
        elapsed = min(now - self._looked, 4 * TICK)  # a job that was suspended has not hung
        self._looked = now
        self._spent.append((now, time.process_time() - time.thread_time()))
        if counts == self._counts:
            self.still += elapsed
            self.quiet += elapsed
            return False
        self._counts = counts
        self._seen.clear()
        self.still = self.quiet = 0.0
        return True

    def look_closer(self, threads: list[Lines]) -> None:
        """Importing, writing a file, and reaching a line that is new since the last step are progress."""
        position = tuple(map(users_part, threads))
        read, written = self._traffic()
        if (read, written) != (self._read, self._written):
            self.quiet = 0.0
        is_new = position not in self._seen and len(self._seen) < _MOST_POSITIONS
        if is_new:
            self._seen.add(position)
        if is_new or len(sys.modules) > self._modules or written - self._written > _A_FILE:
            self.still = 0.0
        self._modules = max(self._modules, len(sys.modules))
        self._read, self._written = read, written

    def follow(self, lines: Lines, is_a_new_call: bool) -> None:
        """Where steps cannot be counted, any move of the main thread may be one."""
        if is_a_new_call or lines != self._last:
            self.still = 0.0
        self._last = lines

    def _traffic(self) -> tuple[int, int]:
        with contextlib.suppress(OSError, ValueError, IndexError):
            words = self._io.read_bytes().split()
            return int(words[1]), int(words[3])
        return 0, 0

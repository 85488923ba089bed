"""The memory of a job on the CPU: its resident size, less the interpreter and its libraries. Linux only."""

import ctypes
import mmap
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from trainmend.sizes import KIB, MIB

T = TypeVar("T")
_STATM = Path("/proc/self/statm")
_M_MMAP_THRESHOLD = -3


def supported() -> bool:
    return _STATM.exists()


def _sizes() -> tuple[int, int]:
    """Resident bytes and writable mapped bytes."""
    # Opened each time: a descriptor that we kept would follow a fork, or be closed by the job.
    descriptor = os.open(_STATM, os.O_RDONLY)
    try:
        fields = os.read(descriptor, 256).split()
    finally:
        os.close(descriptor)
    return int(fields[1]) * mmap.PAGESIZE, int(fields[5]) * mmap.PAGESIZE


def resident_size() -> int:
    return _sizes()[0]


def peak_resident_size() -> int:
    for line in Path("/proc/self/status").read_bytes().splitlines():
        if line.startswith(b"VmHWM:"):
            return int(line.split()[1]) * KIB
    return resident_size()  # some sandboxed kernels keep no high-water mark


def stop_hoarding() -> None:
    """Have glibc map each tensor on its own, so that freeing one really lowers the resident size.

    Left alone, it raises this threshold as far as 32 MiB, and keeps the holes in its heap.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 128 * KIB)


class _Sampler:
    """Watches the process's size from a thread while one operator runs.

    Resetting the kernel's own high-water mark would be exact, but would also falsify it for
    `time -v`, Slurm's accounting and anyone else who checks the budget.
    """

    def __init__(self) -> None:
        self.highest = (0, 0)
        self.watching = threading.Event()
        threading.Thread(target=self._watch, name="trainmend-sampler", daemon=True).start()

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the job's
        while self.watching.wait():
            try:
                resident, mapped = _sizes()
            except OSError:  # the job has used up its descriptors; it will hear of that itself
                resident = mapped = 0
            self.highest = max(self.highest[0], resident), max(self.highest[1], mapped)
            time.sleep(0.0002)


class ResidentMeter:
    name: Literal["cpu", "cuda"] = "cpu"

    def __init__(self, libraries: Callable[[], int]) -> None:
        self._libraries = libraries
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._sampler: _Sampler | None = None

    def used(self) -> int:
        return resident_size() - self._libraries()

    def peak(self) -> int:
        return max(0, peak_resident_size() - self._libraries())

    def usable(self, budget: int) -> int:
        return budget - budget // 100 - 16 * MIB

    def reclaim(self) -> bool:
        return bool(self._trim and self._trim(0))

    def enforce(self, budget: int) -> None:
        """Linux has no limit on resident size that refuses; its limits kill."""

    def relent(self) -> bool:
        return False

    def measure(self, call: Callable[[], T]) -> tuple[T, int]:
        sampler = self._sampler = self._sampler or _Sampler()
        mark = peak_resident_size()
        sampler.highest = (0, 0)
        sampler.watching.set()
        try:
            result = call()
        finally:
            sampler.watching.clear()
        (top_resident, top_mapped), (resident, mapped) = sampler.highest, _sizes()
        if (new_mark := peak_resident_size()) > mark:
            return result, max(0, new_mark - resident)  # a new record is exact
        # A sample can miss the instant at which the last page is touched, but seldom the mapping.
        return result, max(0, top_resident - resident, top_mapped - mapped)

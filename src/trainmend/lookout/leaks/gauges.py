"""How much memory the process has in use, by several measures, and how much it has left."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainmend.lookout.objects.library import HOST, Library
from trainmend.sizes import KIB

_FIELDS = (
    "arena",
    "ordblks",
    "smblks",
    "hblks",
    "hblkhd",
    "usmblks",
    "fsmblks",
    "uordblks",
    "fordblks",
    "top",
)


class Gauge(NamedTuple):
    device: str
    is_exact: bool  # it falls when something is freed


HEAP, RESIDENT = Gauge(HOST, True), Gauge(HOST, False)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS]


@functools.cache
def _malloc_info() -> Callable[[], Any] | None:
    """glibc has had it since 2.33."""
    read = getattr(ctypes.PyDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if read:
        read.restype = _MallocInfo
    return read


def levels(libraries: Mapping[str, Library], resident_too: bool = True) -> dict[Gauge, int]:
    found = {}
    for library in libraries.values():
        found.update({Gauge(name, True): size for name, size in library.allocated().items() if name != HOST})
    if read := _malloc_info():
        info = read()
        found[HEAP] = info.uordblks + info.hblkhd
    if resident_too or not read:
        with contextlib.suppress(OSError, ValueError):  # not Linux, or the job has used up its descriptors
            found[RESIDENT] = _resident()
    return found


def heap_extent() -> int:
    """With its holes."""
    return int(read().arena) if (read := _malloc_info()) else 0


def room_on(device: str, libraries: Mapping[str, Library]) -> int | None:
    rooms = [library.room_on(device) for library in libraries.values()]
    if device == HOST:
        from trainmend.memory.host import free_memory

        with contextlib.suppress(OSError, KeyError):
            rooms.append(free_memory())
    return min((max(0, room) for room in rooms if room is not None), default=None)


def _resident() -> int:
    """Without mapped files, whose pages the kernel takes back; with shared memory such as batches."""
    descriptor = os.open("/proc/self/status", os.O_RDONLY)
    try:
        text = os.read(descriptor, 8192)
    finally:
        os.close(descriptor)
    names = (b"RssAnon:", b"RssShmem:") if b"RssAnon:" in text else (b"VmRSS:",)
    starts = (text.index(name) + len(name) for name in names)
    return sum(int(text[start : text.index(b"k", start)]) for start in starts) * KIB

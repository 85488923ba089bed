"""Who else holds memory on this process's GPU, by NVIDIA's management library. That makes no CUDA context."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainmend.observed import CardUser
from trainmend.sizes import GIB, MIB

_MOST_PROCESSES, _SHOWN = 256, 8
_UNKNOWN = 2**64 - 1  # NVML's size for a process that it may not ask about
_LARGEST_CONTEXT = GIB + GIB // 4  # what a process takes outside its allocator, with the driver's own share
_LEAST = 64 * MIB
_LONGEST_NAME = 60


class Card(NamedTuple):
    """What the framework knows of it."""

    uuid: str | None
    number: int  # among those that are visible
    reserved: int  # by this process's allocator
    used: int | None = None  # by everyone


class _Process(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used", ctypes.c_ulonglong),
        ("instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


def users_of(card: Card) -> tuple[CardUser, ...]:
    used, processes = card.used, list[tuple[int, int]]()
    with contextlib.suppress(OSError, AttributeError):  # no such library, or an old one
        used, processes = _ask_driver(card)
    return others(processes, used, card.reserved)


def others(processes: Sequence[tuple[int, int]], used: int | None, reserved: int) -> tuple[CardUser, ...]:
    """`processes` are ids and sizes. In a container they may be missing, or have the host's ids."""
    sizes = dict(processes)
    if len(sizes) == len(processes) and os.getpid() in sizes:
        named = [CardUser(pid, size, _name_of(pid)) for pid, size in processes if pid != os.getpid()]
        named.sort(key=lambda user: -user.used)
        hidden = (used or 0) - sum(sizes.values())
        return (*named[:_SHOWN], *([CardUser(None, hidden)] if hidden > _LARGEST_CONTEXT else []))
    ours = min((size for _, size in processes if 0 <= size - reserved <= _LARGEST_CONTEXT), default=None)
    listed = sum(size for _, size in processes) - ours if ours is not None else 0
    rest = max(listed, (used or 0) - reserved - _LARGEST_CONTEXT)
    return (CardUser(None, rest),) if rest >= _LEAST else ()


def _ask_driver(card: Card) -> tuple[int, list[tuple[int, int]]]:
    nvml: Any = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    _check(nvml.nvmlInit_v2())
    try:
        handle, memory = _handle(nvml, card), (ctypes.c_ulonglong * 3)()  # total, free and used
        _check(nvml.nvmlDeviceGetMemoryInfo(handle, memory))
        found: list[tuple[int, int]] = []
        for kind in ("Compute", "Graphics"):
            count, table = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
            if (
                getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses_v2")(handle, ctypes.byref(count), table)
                == 0
            ):
                listed = {pid for pid, _ in found}
                rows = table[: count.value]
                found += [
                    (row.pid, row.used) for row in rows if row.used != _UNKNOWN and row.pid not in listed
                ]
        return memory[2], found
    finally:
        nvml.nvmlShutdown()


def _handle(nvml: Any, card: Card) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    name = card.uuid or (
        visible[card.number].strip() if visible[card.number :] and visible[0] else str(card.number)
    )
    if name.isdecimal():
        _check(nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(handle)))
    else:
        _check(nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(handle)))
    return handle


def _check(status: int) -> None:
    if status:
        raise OSError(f"NVML's error {status}")


def _name_of(pid: int) -> str:
    """The program and its script, but none of the options, which may be someone's secrets."""
    try:
        words = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return ""
    shown = [words[0].partition(" ")[0], *[word for word in words[1:] if word.endswith(".py")][:1]]
    return " ".join(map(os.path.basename, shown))[:_LONGEST_NAME]

"""What the control groups of this process say about memory, in either version. Linux only."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _Names(NamedTuple):
    root: str
    limit: str
    usage: str
    cache: tuple[str, ...]
    events: str


_MEMBERSHIP = Path("/proc/self/cgroup")
_MACHINE = Path("/proc/vmstat")
_VERSION_1 = _Names(
    "/sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
    "memory.oom_control",
)
_VERSION_2 = _Names(
    "/sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"), "memory.events"
)


def figures(path: Path) -> dict[str, int]:
    """One of the kernel's tables of names and numbers."""
    rows = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def memory_left() -> list[int]:
    """Under each limit that applies. The page cache counts as free."""
    return [limit - used for used, limit in usages() if limit is not None]


def usages() -> list[tuple[int, int | None]]:
    """What each group uses, less its page cache, and its limit. Ours comes first."""
    found = []
    for folder, names in _groups():
        with contextlib.suppress(OSError, ValueError):  # no such group here
            limit, used = ((folder / name).read_text().strip() for name in (names.limit, names.usage))
            stat = figures(folder / "memory.stat")
            cache = sum(stat.get(kind, 0) for kind in names.cache)
            found.append((int(used) - cache, int(limit) if limit.isdecimal() else None))
    return found


def oom_kills() -> int | None:
    """How often the kernel has killed for memory: in the nearest group that counts it, or on the machine."""
    for path in (*(folder / names.events for folder, names in _groups()), _MACHINE):
        with contextlib.suppress(OSError, KeyError):
            return figures(path)["oom_kill"]
    return None


def _groups() -> Iterator[tuple[Path, _Names]]:
    """Ours, then those above: Slurm limits the job above the task, and a container's own is its root."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            names = _VERSION_1 if controllers else _VERSION_2
            for group in (Path(name), *Path(name).parents):
                yield Path(names.root + str(group)), names

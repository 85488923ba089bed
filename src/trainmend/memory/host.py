"""How much more main memory this process could take. Linux only."""

import contextlib
import os
from pathlib import Path

from trainmend.sizes import KIB

# For each version of control groups: its root, and the names of the limit, the usage and the cache in it.
_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free_memory() -> int:
    """The least that the machine, a container or `ulimit` allows. Ranks on one machine take equal shares."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    shared = min([_figures(Path("/proc/meminfo"))["MemAvailable:"] * KIB, *_left_by_groups()])
    return max(0, min([shared // (max(1, int(ranks)) if ranks.isdecimal() else 1), *_left_by_ulimit()]))


def _figures(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _left_by_groups() -> list[int]:
    left = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _GROUPS:
                root, limit, usage, cache = _GROUPS[controller]
                for group in (Path(name), *Path(name).parents):  # Slurm limits the job, above the task
                    folder = Path(root + str(group))
                    with contextlib.suppress(OSError, ValueError):  # no such group here, or no limit
                        spare = int((folder / limit).read_text()) - int((folder / usage).read_text())
                        figures = _figures(folder / "memory.stat")
                        left.append(spare + sum(figures.get(kind, 0) for kind in cache))
    return left


def _left_by_ulimit() -> list[int]:
    import resource

    limits = {"VmSize:": resource.RLIMIT_AS, "VmData:": resource.RLIMIT_DATA}
    return [
        limit - _figures(Path("/proc/self/status"))[name] * KIB
        for name, kind in limits.items()
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]

"""One supervisor's place in a run: its folder, and what it tells the others of its node."""

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainmend.errors import TrainmendError
from trainmend.language import Text
from trainmend.run.node import NODE, PREFIX, Node
from trainmend.run.records import store, this_machine
from trainmend.run.watching.gauge import Gauge

_INTERVAL, _SHARED_INTERVAL = 1.0, 5.0  # seconds. A thousand ranks may share one file server.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_RUN_DIR = Text(
    "--run-dir {path}: cannot write there ({reason})", "--run-dir {path}：无法写入（{reason}）"
)


@dataclass(frozen=True)
class Supervision:
    """The user's wishes."""

    command: tuple[str, ...]  # as advice repeats it
    run_dir: Path | None = None
    hang_after: float | None = None
    stops_a_hang: bool = False


class Station:
    def __init__(self, wishes: Supervision, budget: int | None) -> None:
        self.node = Node(this_machine(), time.time(), command=wishes.command, budget=budget)
        self.hang_after, self.stops_a_hang = wishes.hang_after, wishes.stops_a_hang
        kept = wishes.run_dir and _folder_in(wishes.run_dir.absolute(), self.node)
        self.shared = kept.parent if kept else None
        self.lost_its_run_dir = bool(wishes.run_dir and not kept)
        made = kept or next(_temporary_folders(), None)
        self.has_folder = made is not None
        self.folder = made or Path(os.devnull)
        self.interval = min(_SHARED_INTERVAL if kept else _INTERVAL, max((self.hang_after or 60) / 5, 0.5))
        self._gauge = Gauge()
        self._memory_held_until = self._published = 0.0
        self._can_write = self.publish(now=True)

    def publish(self, now: bool = False) -> bool:
        """False if the folder cannot be written to."""
        node, memory = self.node, self._gauge.read()
        if time.monotonic() > self._memory_held_until:
            node.memory = memory
        if now or time.monotonic() - self._published >= self.interval:
            node.written, node.oom_killed = time.time(), self._gauge.oom_killed()
            self._published = time.monotonic()
            self._can_write = self.has_folder and store(node, self.folder / NODE)
        return self._can_write

    def hold_memory(self) -> None:
        """A rank has vanished. The rest of the job may take a while to follow it."""
        if time.monotonic() > self._memory_held_until:
            self.publish(now=True)
            self._memory_held_until = time.monotonic() + 3600

    def close(self) -> None:
        if self.has_folder and not self.shared:
            shutil.rmtree(self.folder, ignore_errors=True)


def _folder_in(run_dir: Path, node: Node) -> Path | None:
    """None on a full disk, which must not keep the job from starting."""
    folder = run_dir / f"{PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{node.machine}-{os.getpid()}"
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        if error.errno in _NO_ROOM:
            return None
        raise TrainmendError(_BAD_RUN_DIR.fill(path=run_dir, reason=error.strerror)) from error
    return folder


def _temporary_folders() -> Iterator[Path]:
    for place in (None, "/dev/shm"):
        with contextlib.suppress(OSError):
            yield Path(tempfile.mkdtemp(prefix=PREFIX, dir=place))

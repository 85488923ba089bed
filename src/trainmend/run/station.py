"""One supervisor's place in a run: its folder, and what it tells the others of its node."""

import contextlib
import os
import shutil
import subprocess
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
_SWEEP = 'trap "" HUP INT QUIT TERM USR1 USR2; read -r _; rm -rf -- "$1" || rm -rf -- "$1"'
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
        kept, self.run_dir_error = None, ""
        try:
            kept = wishes.run_dir and _folder_in(wishes.run_dir.absolute(), self.node)
        except (NotADirectoryError, FileExistsError) as error:
            raise TrainmendError(_BAD_RUN_DIR.fill(path=wishes.run_dir, reason=error.strerror)) from error
        except OSError as error:  # the job may have queued for days, and does not need the folder
            self.run_dir_error = error.strerror or type(error).__name__
        self.shared = kept.parent if kept else None
        made = kept or next(_temporary_folders(), None)
        self.has_folder = made is not None
        self._sweeper = _sweeper_of(made) if made and not kept else None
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
        if self._sweeper:
            self._sweeper.communicate()


def _folder_in(run_dir: Path, node: Node) -> Path:
    folder = run_dir / f"{PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{node.machine}-{os.getpid()}"
    folder.mkdir(parents=True)
    return _with_room(folder)


def _temporary_folders() -> Iterator[Path]:
    for place in (None, "/dev/shm"):
        with contextlib.suppress(OSError):
            yield _with_room(Path(tempfile.mkdtemp(prefix=PREFIX, dir=place)))


def _with_room(new: Path) -> Path:
    """A full disk often has room for a folder, but for nothing in it."""
    try:
        (new / NODE).write_bytes(b"{}")
    except OSError:
        shutil.rmtree(new, ignore_errors=True)
        raise
    return new


def _sweeper_of(folder: Path) -> "subprocess.Popen[bytes] | None":
    """Removes our temporary folder once we are gone, even by SIGKILL. The guests then write nothing more."""
    with contextlib.suppress(OSError):
        return subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP, "trainmend-sweeper", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return None

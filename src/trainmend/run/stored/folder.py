"""The files of a run: a folder for each supervisor, and in it a record for each Python process."""

import contextlib
import functools
import json
import os
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from trainmend.errors import TrainmendError
from trainmend.language import Text
from trainmend.run.inside.dumps import ASKED, CRASH
from trainmend.run.node import HANG, NODE, PREFIX, Hang, Node, Process, Sighting
from trainmend.run.records import FORMAT, Record
from trainmend.run.stored import dumps

T = TypeVar("T")
_LATE = 300  # seconds after the end of one node, in which another may start and still be of its run
_NEWER = Text(
    "{path}: a newer trainmend wrote this. Upgrade to read it.",
    "{path}：这是更新版本的 trainmend 写入的，请升级后再读取。",
)


@dataclass
class Part:
    """One supervisor's share of the run."""

    folder: Path
    node: Node
    processes: list[Process]
    hang: Hang | None = None

    @functools.cached_property
    def last_heard(self) -> float:
        return max([self.node.started, self.node.written, *(each.record.written for each in self.processes)])

    @functools.cached_property
    def ranks(self) -> set[int | None]:
        return {each.record.rank for each in self.processes if each.record.framework} - {None}


def load(path: Path, kind: type[T]) -> T | None:
    """None if it is missing or damaged: a full disk or a dying machine must not hide the other ranks."""
    with contextlib.suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
        content = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(content, dict) and isinstance(version := content.get("version"), int):
            if version > FORMAT:
                raise TrainmendError(_NEWER.fill(path=path))
            return msgspec.convert(content, kind)
    return None


class Reader:
    """Reads the same folders again and again, and so knows which records have stopped coming."""

    def __init__(self, overdue: float = float("inf")) -> None:
        self.damaged: set[Path] = set()
        self._overdue = overdue
        self._records: dict[Path, tuple[Record, float]] = {}

    def resume(self) -> None:
        """We were suspended, and most likely so was the job."""
        self._records = {path: (record, time.monotonic()) for path, (record, _) in self._records.items()}

    def own_part(self, folder: Path, node: Node) -> Part:
        paths = sorted(path for path in folder.glob("*.json") if path.name not in (NODE, HANG))
        processes = list(filter(None, (self._process(path, node) for path in paths)))
        _add_exits(processes, node)
        for process in processes:
            if not process.record.ended and (process.gone_at or node.ended):
                _add_dumps(process, folder / process.record.name)
                if process.status and not process.gone_at:  # on a machine where no supervisor saw it go
                    process.sighting = Sighting(gone=process.record.written)
        return Part(folder, node, processes)

    def run(self, folders: Iterable[Path], own: Part | None = None) -> list[Part]:
        """The parts of the latest run, or of the one that `own` belongs to. A folder may be used again."""
        others = filter(None, (self._part(folder) for folder in folders if not own or folder != own.folder))
        rest = [*filter(None, [own]), *sorted(others, key=lambda part: -part.node.started)]
        run = _ran_together(rest) if rest else []
        while rest:
            if _is_the_rest_of(run, group := _ran_together(rest)):
                run += group
        return run

    def _part(self, folder: Path) -> Part | None:
        node = self._load(folder / NODE, Node)
        return replace(self.own_part(folder, node), hang=self._load(folder / HANG, Hang)) if node else None

    def _load(self, path: Path, kind: type[T]) -> T | None:
        if (loaded := load(path, kind)) is None and os.path.lexists(path):
            self.damaged.add(path)
        return loaded

    def _process(self, path: Path, node: Node) -> Process | None:
        known, since = self._records.get(path, (None, 0.0))
        is_final = known and known.ended and known.written >= known.ended
        record = known if is_final else self._load(path, Record)
        if record is None:
            return None
        if not known or record.written != known.written:
            since = time.monotonic()
        self._records[path] = record, since
        age = time.monotonic() - since
        is_local = record.machine == node.machine
        return Process(
            record,
            node.sightings.get(record.name, Sighting()),
            silent=age if age > self._overdue and not record.ended else 0.0,
            oom_killed=node.oom_killed if is_local else None,
            memory=node.memory if is_local else None,
        )


def parts_under(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"{PREFIX}*/{NODE}"))


def _ran_together(rest: list[Part]) -> list[Part]:
    """Takes the first from `rest`, and those whose times overlap with its."""
    group = [rest.pop(0)]
    for member in group:  # which grows
        for part in [part for part in rest if _are_near(part, member, 0)]:
            if not (part.ranks and part.ranks & _ranks_in(group)):
                rest[:] = (each for each in rest if each is not part)
                group.append(part)
    return group


def _is_the_rest_of(run: list[Part], group: list[Part]) -> bool:
    """One node may fail before another has started. A group is taken whole: half an earlier run would fit."""
    ours, theirs = _ranks_in(run), _ranks_in(group)
    is_elsewhere = {part.node.machine for part in run}.isdisjoint(part.node.machine for part in group)
    are_peers = bool(ours and theirs) or (is_elsewhere and bool(ours or theirs))
    return are_peers and not ours & theirs and any(_are_near(a, b, _LATE) for a in run for b in group)


def _are_near(one: Part, other: Part, slack: float) -> bool:
    ends = (each.node.ended or each.last_heard + slack for each in (one, other))
    return max(one.node.started, other.node.started) <= min(ends) + slack


def _ranks_in(parts: list[Part]) -> set[int | None]:
    return set().union(*(part.ranks for part in parts))


def _add_exits(processes: list[Process], node: Node) -> None:
    exits = {
        (parent.record.machine, how.pid): (how.status, how.at)
        for parent in processes
        for how in parent.record.exits
    }
    if node.ended and node.status is not None:
        exits[node.machine, node.pid] = node.status, node.ended
    for process in processes:
        record = process.record
        if (how := exits.get((record.machine, record.pid))) and how[1] >= record.started:
            process.status, process.reaped = how


def _add_dumps(process: Process, stem: Path) -> None:
    crash = dumps.read(stem.with_suffix(CRASH))
    terminated = dumps.at_sigterm(dumps.read(stem.with_suffix(ASKED)))
    fatal = dumps.fatal_status(crash)
    process.crash = crash  # it may be a forked worker's
    if fatal and process.status in (None, fatal):
        process.status = fatal
        process.last_stack = next(iter(dumps.threads_in(crash.rpartition("Fatal Python error")[2])), ())
    elif terminated is not None and process.status in (None, -signal.SIGTERM):
        process.status, process.last_stack = -signal.SIGTERM, terminated

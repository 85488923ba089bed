"""Looks at the run's folder twice a second."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from trainmend.run.inside.dumps import ASKED
from trainmend.run.node import HANG, Hang, Process, Sighting
from trainmend.run.records import Orders, store
from trainmend.run.station import Station
from trainmend.run.stored.folder import Part, Reader, parts_under
from trainmend.run.stored.ranks import ranks_of
from trainmend.run.stored.roster import Family, members
from trainmend.run.watching.patience import patience
from trainmend.run.watching.tree import Tree, is_suspended

LOOK = 0.5  # seconds between two looks
_PAUSE = 1.0  # seconds of stillness, below which nothing more is asked
_OVERDUE = 2  # intervals


class Audience(Protocol):
    def heard(self, processes: Sequence[Process]) -> None: ...
    def hung(self, parts: Sequence[Part]) -> None: ...
    def resumed(self, seconds: float) -> None: ...
    def blinded(self) -> None: ...


class Watcher:
    def __init__(self, station: Station, orders: Orders, audience: Audience) -> None:
        self.hang: Hang | None = None
        self._station, self._node, self._audience = station, station.node, audience
        self._reader = Reader(overdue=_OVERDUE * orders.interval + _PAUSE)
        self._tree = Tree(station.node.pid, orders.encoded())
        self._looked = self._stirred = time.monotonic()
        self._cast: object = None
        self._pause = self._longest_pause = 0.0
        self._has_trained = False

    def keep_watch(self, is_over: Callable[[float], bool]) -> None:
        """`is_over` waits for the job's end, for at most so many seconds."""
        while not is_over(LOOK):
            self._look()
            if self.hang and self._station.stops_a_hang:
                self._node.stopped = True
                self._station.publish(now=True)
                self._tree.stop()
                return

    def _look(self) -> None:
        now = time.monotonic()
        if now - self._looked > 10 * LOOK:  # Ctrl-Z, or the scheduler's suspension
            self._reader.resume()
        own = self._reader.own_part(self._station.folder, self._node)
        self._sight(own.processes)
        self._audience.heard(own.processes)
        is_visible = self._station.publish() and not any(map(self._cannot_write, own.processes))
        pause = self._pause_of([own]) if is_visible else 0.0
        parts = [own]
        if pause >= _PAUSE and self._station.shared:  # other nodes matter only while this one stands still
            parts = self._reader.run(parts_under(self._station.shared), own)
            pause = self._pause_of(parts, pause)
        if not is_visible:
            self._audience.blinded()
        self._judge(parts, pause)
        self._looked = time.monotonic()

    def _sight(self, processes: list[Process]) -> None:
        node = self._node
        for process in processes:
            record, sighting = process.record, process.sighting
            if record.machine != node.machine or sighting.gone or record.ended:
                continue
            if not (found := self._tree.find(record)):
                sighting = Sighting(gone=time.time())
                if record.role == "job" and record.framework:
                    self._station.hold_memory()
            elif process.silent:
                sighting.suspended, sighting.computing = is_suspended(found), self._tree.is_computing(found)
            else:
                sighting = Sighting()
            process.sighting = sighting
            if sighting != Sighting():
                node.sightings[record.name] = sighting
            else:
                node.sightings.pop(record.name, None)

    def _cannot_write(self, process: Process) -> bool:
        draft = self._station.folder / f"{process.record.name}.draft"
        return bool(
            process.silent and not process.gone_at and not process.sighting.suspended and draft.exists()
        )

    def _pause_of(self, parts: Sequence[Part], at_most: float | None = None) -> float:
        """For how long nothing in these parts has got anywhere."""
        family = Family([process for part in parts for process in part.processes])
        chosen = members(family)
        alive = [each for each in chosen if not (each.record.ended or each.gone_at)]
        pause = min((each.record.still + each.silent for each in alive), default=0.0)
        if at_most is not None:
            return 0.0 if any(part.node.helpers_busy for part in parts) else min(pause, at_most)

        self._has_trained |= any(each.record.has_trained for each in chosen)
        self._node.helpers_busy = pause >= _PAUSE and self._helpers_busy(family, chosen)
        cast = [each.record.name for each in alive]
        if self._node.helpers_busy or cast != self._cast:
            self._stirred, self._cast = time.monotonic(), cast
        return min(pause, time.monotonic() - self._stirred)

    def _helpers_busy(self, family: Family, chosen: list[Process]) -> bool:
        """Other than ranks, their loaders and their launchers: a compiler, say."""
        workers = [each for each in family if each.record.role == "worker"]
        above = {pid for _, pid in family.ancestors(*chosen)}
        return self._tree.helpers_busy(above | {each.record.pid for each in (*chosen, *workers)})

    def _judge(self, parts: Sequence[Part], pause: float) -> None:
        last, self._pause = self._pause, pause
        if pause < last - _PAUSE or not pause:
            if self._has_trained:
                self._longest_pause = max(self._longest_pause, last)
            if self.hang and self._is_training(parts[0], self.hang):
                self._forget_hang()
        elif not self.hang and pause >= _PAUSE and self._is_too_long(parts, pause):
            self._ask_the_silent(parts[0])
            if self._is_too_long(parts, pause):
                processes = tuple(process for part in parts for process in part.processes)
                self.hang = parts[0].hang = Hang(time.time(), pause, processes)
                store(self.hang, self._station.folder / HANG)
                self._station.publish(now=True)
                self._audience.hung(parts)

    def _is_too_long(self, parts: Sequence[Part], pause: float) -> bool:
        ranks = ranks_of([process for part in parts for process in part.processes])
        return pause >= patience(ranks, self._station.hang_after, self._longest_pause)

    def _ask_the_silent(self, own: Part) -> None:
        for process in own.processes:
            record, sighting = process.record, process.sighting
            can_answer = record.machine == self._node.machine and not (sighting.suspended or process.gone_at)
            if process.silent and can_answer and not sighting.threads and self._tree.find(record):
                sighting.threads = self._tree.ask_for_stacks(record, own.folder / f"{record.name}{ASKED}")
                self._node.sightings[record.name] = sighting

    @staticmethod
    def _is_training(own: Part, hang: Hang) -> bool:
        """A hung job also stirs as it gives up, or is ended."""

        def steps(processes: Sequence[Process]) -> dict[str, int]:
            records = (process.record for process in processes)
            return {record.name: record.calls + record.backwards + record.batches for record in records}

        before = steps(hang.processes)
        return any(count > before.get(name, 0) + 1 for name, count in steps(own.processes).items())

    def _forget_hang(self) -> None:
        assert self.hang is not None
        self._audience.resumed(self.hang.seconds + time.time() - self.hang.at)
        (self._station.folder / HANG).unlink(missing_ok=True)
        self.hang = None

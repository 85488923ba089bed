"""Looks at the run's folder twice a second."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from trainmend.run.inside.dumps import ASKED
from trainmend.run.node import HANG, Hang, Process, Sighting
from trainmend.run.records import Orders, store
from trainmend.run.station import Station
from trainmend.run.stored.folder import Part, Reader, parts_under
from trainmend.run.stored.ranks import ranks_of
from trainmend.run.stored.roster import Family, members
from trainmend.run.watching.patience import LEAST, may_wait_for_helpers, patience
from trainmend.run.watching.tree import Tree, is_suspended
from trainmend.watched import Fate

LOOK = 0.5  # seconds between two looks
_PAUSE = 1.0  # seconds of stillness, below which nothing more is asked
_OVERDUE = 2  # intervals
_ASKINGS = 3
_GLIMPSES = 4  # looks. Work passes through many lines, and only some of them show what it is.


class Audience(Protocol):
    def heard(self, processes: Sequence[Process]) -> None: ...
    def hung(self, parts: Sequence[Part]) -> None: ...
    def resumed(self, seconds: float) -> None: ...
    def blinded(self) -> None: ...
    def unwatched(self) -> None: ...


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
        self._least = max(station.hang_after or LEAST, _PAUSE)  # no shorter pause is a hang
        self._read_others = 0.0
        self._searched, self._had_unwatched = self._looked, False
        self._patiences: deque[float] = deque(maxlen=_GLIMPSES)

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
        self._mention_the_unwatched(own.processes)
        is_visible = self._station.publish() and not any(map(self._cannot_write, own.processes))
        pause = self._pause_of([own]) if is_visible else 0.0
        parts = [own]
        self._looked = time.monotonic()
        # Other nodes matter only once this one has stood still for a while, and they share one file server.
        if pause >= self._least / 3 and self._station.shared:
            if now - self._read_others < self._station.interval - LOOK:
                return
            self._read_others = now
            parts = self._reader.run(parts_under(self._station.shared), own)
            pause = self._pause_of(parts, pause)
        if not is_visible:
            self._audience.blinded()
        self._judge(parts, pause)
        self._looked = time.monotonic()

    def _mention_the_unwatched(self, processes: list[Process]) -> None:
        """If one is found twice running. A script may also run a few for a moment."""
        if time.monotonic() - self._searched < self._least or any(
            each.record.framework for each in processes
        ):
            return
        had, self._had_unwatched = self._had_unwatched, self._tree.has_unwatched_python()
        self._searched = time.monotonic()
        if had and self._had_unwatched:
            self._audience.unwatched()

    def _sight(self, processes: list[Process]) -> None:
        node = self._node
        for process in processes:
            record, sighting = process.record, process.sighting
            if sighting.gone or record.ended or not self._tree.can_see(record):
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
        is_running = process.silent and not process.gone_at and not process.sighting.suspended
        return bool(is_running and self._tree.is_mute(process.record))

    def _pause_of(self, parts: Sequence[Part], at_most: float | None = None) -> float:
        """For how long nothing in these parts has got anywhere."""
        family = Family([process for part in parts for process in part.processes])
        chosen = members(family)
        alive = [each for each in chosen if not (each.record.ended or each.gone_at)]
        pause = min((each.record.still + each.silent for each in alive), default=0.0)
        if at_most is not None:
            return 0.0 if any(part.node.helpers_busy for part in parts) else min(pause, at_most)

        self._has_trained |= any(each.record.has_trained for each in chosen)
        self._node.helpers_busy = (
            pause >= _PAUSE
            and self._helpers_busy(family, chosen)
            and may_wait_for_helpers(ranks_of(list(family)), self._station.hang_after, pause)
        )
        cast = [each.record.name for each in alive]
        if self._node.helpers_busy or cast != self._cast:
            self._stirred, self._cast = time.monotonic(), cast
        return min(pause, time.monotonic() - self._stirred)

    def _helpers_busy(self, family: Family, chosen: list[Process]) -> bool:
        """Other than ranks, their loaders and their launchers: a compiler, say."""
        if not any(each.record.has_trained for each in chosen) and self._tree.has_unwatched_python():
            return True
        workers = [each for each in family if each.record.role == "worker"]
        above = {pid for _, pid in family.ancestors(*chosen)}
        return self._tree.helpers_busy(above | {each.record.pid for each in (*chosen, *workers)})

    def _judge(self, parts: Sequence[Part], pause: float) -> None:
        last, self._pause = self._pause, pause
        if pause < last - _PAUSE or not pause:
            self._patiences.clear()
            if self._has_trained:
                self._longest_pause = max(self._longest_pause, last)
            if self.hang and self._is_training(parts[0], self.hang):
                self._forget_hang()
        elif not self.hang and pause >= self._least - _GLIMPSES * LOOK and self._is_too_long(parts, pause):
            if not self._ask_the_silent(parts[0]):
                self._stirred = time.monotonic()
            elif self._is_too_long(parts, pause):
                processes = tuple(process for part in parts for process in part.processes)
                self.hang = parts[0].hang = Hang(time.time(), pause, processes)
                store(self.hang, self._station.folder / HANG)
                self._station.publish(now=True)
                self._audience.hung(parts)

    def _is_too_long(self, parts: Sequence[Part], pause: float) -> bool:
        ranks = ranks_of([process for part in parts for process in part.processes])
        self._patiences.append(patience(ranks, self._station.hang_after, self._longest_pause))
        return pause >= max(self._least, *self._patiences)

    def _ask_the_silent(self, own: Part) -> bool:
        """False if one of them is on the move, or if none answers: it may be our thread that is stuck."""
        for process in own.processes:
            record, sighting = process.record, process.sighting
            can_answer = not (sighting.suspended or process.gone_at)
            if process.silent and record.our_thread and can_answer and self._tree.find(record):
                path = own.folder / f"{record.name}{ASKED}"
                answers = [self._tree.ask_for_stacks(record, path) for _ in range(_ASKINGS)]
                answers = list(filter(None, answers))
                if len({threads[0] for threads in answers}) > 1:
                    return False
                sighting.threads = answers[-1] if answers else ()
                self._node.sightings[record.name] = sighting
        return any(rank.fate is not Fate.SILENT for rank in ranks_of(own.processes) if rank.is_alive)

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

"""Keeps the values that backward needs, and drops only as many as the limit demands.

It decides as the step goes, so it needs no earlier step and no fixed graph. A plan made from an
earlier step only tells it what to drop first.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from trainmend.memory.graph import UNREPEATABLE, Advice, Op, Value, unwant, want
from trainmend.memory.offload import Link, Offloader
from trainmend.memory.ranking import Ranking, feeds_a_replay

T = TypeVar("T")


class Backend(Protocol):
    """Where the values live: a framework in a running job, or a simulation."""

    def excess(self, need: int) -> int:
        """By how much `need` more bytes would pass the limit."""

    def in_use(self, value: Value) -> bool:
        """Whether the job itself holds the value, so that dropping it would free nothing."""

    def may_drop(self, value: Value) -> bool:
        """Whether a replay would bring back just what the value holds now."""

    def find(self, value: Value) -> object:
        """The data of a value that we do not keep, if the job still has it; else None."""

    def replay(self, op: Op, outputs: list[Value], in_place: bool) -> list[object]:
        """Run `op` on its inputs' data, and return the data of `outputs`."""

    def retrying(self, call: Callable[[], T], need: int) -> T:
        """Run `call`, which takes `need` bytes. If it is refused them, make more room and run it again."""

    def fetched(self, value: Value) -> None:
        """The value's data is a new block, which is being filled from its copy."""

    def cornered(self, need: int) -> None:
        """Nothing is left to drop, and `need` bytes are about to be taken all the same."""


@dataclass
class Tally:
    """What the scheduler has done since it was last asked. Times are seconds."""

    saved: int = 0  # the most bytes saved at once
    dropped: int = 0  # the most of them that were not kept
    offloaded: int = 0  # the most that were on the host
    operators: int = 0  # the job's own,
    work: float = 0.0  # and their time
    watching: float = 0.0  # what it cost the job to have them watched
    replays: int = 0
    replay_work: float = 0.0
    stalled: float = 0.0  # waiting for copies
    remapping: float = 0.0  # by the allocator, of the cache that it gave up to stay under its cap


class Scheduler:
    def __init__(self, backend: Backend, link: Link | None = None) -> None:
        self.backend = backend
        self.offloader = Offloader(link) if link else None
        self.now = 0  # the position of the operator that the job is at, forward or backward
        self.kept: dict[Value, None] = {}
        self.kept_bytes = 0
        self.tally = Tally()
        self._saved_bytes = 0
        self._ranking: Ranking | None = None
        self._order = itertools.count()
        self._advised: list[tuple[float, int, Value]] = []  # a heap, by rank
        self._away: list[tuple[int, int, Value]] = []  # a heap of offloaded values, the next to fetch first

    def ran(self, cost: float) -> None:
        """The job has run an operator."""
        self.tally.operators += 1
        self.tally.work += cost
        if self.offloader:
            self.offloader.clock += cost

    def advise(self, value: Value, data: object, advice: Advice) -> None:
        """`value` has just been made."""
        value.advice = advice
        if advice.anchor:
            self.keep(value, data)

    def save(self, value: Value, data: object, position: int) -> None:
        """Backward will ask for `value` when it gets back to `position`."""
        if not value.saves:
            self._saved_bytes += value.size
        value.saves.append(position)
        want(value)
        self.keep(value, data)

    def unsave(self, value: Value, position: int) -> list[Value]:
        """Returns the values that nothing wants any more."""
        value.saves.remove(position)
        abandoned = unwant(value)
        if not value.saves:
            self._saved_bytes -= value.size
            self._tidy(value)
        for each in abandoned:
            self.drop(each)
            if self.offloader:
                self.offloader.discard(each)
        if not self._saved_bytes:
            self.drop_unsaved()
        return abandoned

    def load(self, value: Value, position: int) -> object:
        """The data of a saved value, brought back if it was dropped."""
        self.now, tally = position, self.tally
        tally.saved = max(tally.saved, self._saved_bytes)
        tally.dropped = max(tally.dropped, self._saved_bytes - self.kept_bytes)
        if not self._present(value):
            self._restore(value)
        if self.offloader:
            tally.offloaded = max(tally.offloaded, self.offloader.bytes)
            self._prefetch(value)
            self._arrive([value])
        return value.data

    def has_dropped(self) -> bool:
        return self._saved_bytes > sum(value.size for value in self.kept if value.saves)

    def make_room(self, need: int) -> bool:
        """Drop values until `need` more bytes fit under the limit. False if they never do."""
        while (excess := self.backend.excess(need)) > 0:
            if not self.shed(excess):
                return False
        return True

    def shed(self, size: int) -> int:
        """Drop the cheapest `size` bytes, or all that can be. Returns the bytes dropped."""
        busy: list[Value] = []
        freed = self._shed_from(self._by_advice(), size, busy)
        for value in busy:
            self._queue(value)
        # Ranking anew for each operator would make a step quadratic in its length.
        ranking = self._ranking
        if freed < size and ranking and abs(ranking.now - self.now) <= len(self.kept) // 32:
            freed += self._shed_from(ranking, size - freed, busy)
        if freed < size:
            self._ranking = Ranking(self.kept, self.now)
            freed += self._shed_from(self._ranking, size - freed, busy)
        return freed

    def keep(self, value: Value, data: object) -> None:
        if value.data is None:
            value.data = data
            self.kept[value] = None
            self.kept_bytes += value.size
            if self._ranking:
                self._ranking.add(value)
            if advice := value.advice:
                self._queue(value)
                if advice.lead is not None and self.offloader:
                    self.offloader.send(value)

    def drop(self, value: Value) -> None:
        if value in self.kept:
            if value.copy and self.offloader:
                self.offloader.wait(value.copy)
            del self.kept[value]
            self.kept_bytes -= value.size
            value.data = value.advice = value.price = None

    def drop_unsaved(self) -> None:
        """Let go of what only replays used."""
        for value in [value for value in self.kept if not value.saves and _can_return(value)]:
            self.drop(value)
        # These would keep a finished graph, and its sources, alive.
        self._ranking = None
        self._advised = [entry for entry in self._advised if entry[2].data is not None]
        self._away = [entry for entry in self._away if entry[2].copy]
        heapq.heapify(self._advised)
        heapq.heapify(self._away)

    def finish_pass(self) -> Tally:
        self.drop_unsaved()
        tally, self.tally = self.tally, Tally()
        if self.offloader:
            tally.stalled, self.offloader.stalled = self.offloader.stalled, 0.0
        return tally

    def _queue(self, value: Value) -> None:
        if value.advice and value.advice.rank is not None:
            heapq.heappush(self._advised, (value.advice.rank, next(self._order), value))

    def _by_advice(self) -> Iterator[Value]:
        for value in self.offloader.landed() if self.offloader else ():
            if value.advice:
                value.advice = value.advice._replace(rank=-1.0)
                self._queue(value)
        while self._advised:
            value = heapq.heappop(self._advised)[2]
            if value.advice:
                yield value

    def _shed_from(self, values: Iterable[Value], size: int, busy: list[Value]) -> int:
        freed = 0
        for value in values:
            if value.pins or self.backend.in_use(value):
                busy.append(value)
            elif self.backend.may_drop(value) and (_can_return(value) or self._send(value)):
                if value.copy and value.advice and value.advice.lead is not None and value.op:
                    due = value.op.position + value.advice.lead
                    heapq.heappush(self._away, (-due, next(self._order), value))
                self.drop(value)
                freed += value.size
                if freed >= size:
                    break
        return freed

    def _send(self, value: Value) -> bool:
        return self.offloader is not None and self.offloader.send(value)

    def _tidy(self, value: Value) -> None:
        """Drop a value that backward will not ask for, unless a replay is going to read it."""
        idle = not (value.saves or value.pins or value.data is None)
        if idle and _can_return(value) and not feeds_a_replay(value):
            self.drop(value)

    def _present(self, value: Value) -> bool:
        if value.data is None and (data := self.backend.find(value)) is not None:
            self.keep(value, data)
        return value.data is not None

    def _restore(self, target: Value) -> None:
        """Replay what is missing in the forward pass's own order, which is known to need little."""
        if target.copy:
            self._fetch(target)
            return
        missing = self._missing(target)
        pins = Counter(value for op in missing for value in op.inputs)
        pins[target] += 1
        for value, count in pins.items():
            value.pins += count
        try:
            for op in missing:
                self._replay(op)
                for value in op.inputs:
                    value.pins -= 1
                    pins[value] -= 1
                for value in (*op.inputs, *op.outputs):
                    if value.op is not None:
                        self._tidy(value)
                        value.price = None
                        if self._ranking and value.data is not None:
                            self._ranking.add(value)
        finally:
            for value, count in pins.items():
                value.pins -= count

    def _missing(self, target: Value) -> list[Op]:
        assert target.op is not None
        pending, missing = [target.op], {target.op}
        while pending:
            for value in pending.pop().inputs:
                if value.op and value.op not in missing and not (self._present(value) or value.copy):
                    missing.add(value.op)
                    pending.append(value.op)
        # An operator is replayed for one of its outputs; another may be only in the job's hands.
        for op in missing:
            for value in op.outputs:
                self._present(value)
        return sorted(missing, key=lambda op: op.position)

    def _replay(self, op: Op) -> None:
        if self.offloader:
            self._arrive(op.inputs)
            self.offloader.clock += op.cost
        old = op.overwrites
        in_place = old is not None and self._expendable(old)
        self._take(op.need + (old.size if old is not None and not in_place else 0))
        missing = [value for value in op.outputs if value.data is None]
        blocks = self.backend.replay(op, missing, in_place)
        if old is not None and in_place:
            self.drop(old)
        for value, data in zip(missing, blocks, strict=True):
            value.advice = None
            self.keep(value, data)
        self.tally.replays += 1
        self.tally.replay_work += op.cost

    def _expendable(self, value: Value) -> bool:
        return (
            value.op is not None
            and value.pins == 1
            and not value.saves
            and _can_return(value)
            and not self.backend.in_use(value)
        )

    def _take(self, need: int) -> None:
        if not self.make_room(need):
            self.backend.cornered(need)

    def _fetch(self, value: Value) -> None:
        assert self.offloader is not None
        self._take(value.size)
        self.keep(value, self.backend.retrying(partial(self.offloader.fetch, value), value.size))
        self.backend.fetched(value)

    def _arrive(self, values: Iterable[Value]) -> None:
        """Have on the device, and ready to read, those of `values` that were offloaded."""
        assert self.offloader is not None
        for value in values:
            if value.copy:
                if value.data is None:
                    self._fetch(value)
                self.offloader.wait(value.copy)

    def _prefetch(self, loading: Value) -> None:
        away = self._away
        loading.pins += 1
        try:
            while away and -away[0][0] >= self.now:
                value = away[0][2]
                if value.copy and value.data is None:
                    if not self.make_room(value.size):
                        break
                    self._fetch(value)
                if away and away[0][2] is value:
                    heapq.heappop(away)
        finally:
            loading.pins -= 1


def _can_return(value: Value) -> bool:
    """Whether dropping the value loses nothing."""
    return (
        not value.wanted or value.copy is not None or (value.op is not None and value.op.cost != UNREPEATABLE)
    )

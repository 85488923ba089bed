"""Keeps the values that backward needs, and drops only as many as the limit demands.

It decides as the step goes, so it needs no earlier step and no fixed graph.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from trainmend.memory.graph import Op, Value, unwant, want
from trainmend.memory.ranking import Ranking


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

    def cornered(self, need: int) -> None:
        """Nothing is left to drop, and `need` bytes are about to be taken all the same."""


@dataclass
class Tally:
    """What the scheduler has done since it was last asked."""

    saved: int = 0  # the most bytes saved at once
    dropped: int = 0  # the most of them that were not kept
    replays: int = 0
    replay_work: float = 0.0


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.now = 0  # the position of the operator that the job is at, forward or backward
        self.kept: dict[Value, None] = {}
        self.kept_bytes = 0
        self.tally = Tally()
        self._saved_bytes = 0
        self._ranking: Ranking | None = None

    def save(self, value: Value, data: object, position: int) -> None:
        """Backward will ask for `value`, which can be replayed, when it gets back to `position`."""
        if not value.saves:
            self._saved_bytes += value.size
        value.saves.append(position)
        want(value)
        self._keep(value, data)

    def unsave(self, value: Value, position: int) -> list[Value]:
        """Returns the values that nothing wants any more."""
        value.saves.remove(position)
        if not value.saves:
            self._saved_bytes -= value.size
            self.drop(value)
        abandoned = unwant(value)
        for each in abandoned:
            self.drop(each)
        if not self.kept:
            self._ranking = None  # it would keep a finished graph, and its sources, alive
        return abandoned

    def load(self, value: Value, position: int) -> object:
        """The data of a saved value, recomputed if it was dropped."""
        self.now = position
        self.tally.saved = max(self.tally.saved, self._saved_bytes)
        self.tally.dropped = max(self.tally.dropped, self._saved_bytes - self.kept_bytes)
        if not self._present(value):
            self._restore(value)
        return value.data

    def make_room(self, need: int) -> bool:
        """Drop values until `need` more bytes fit under the limit. False if they never do."""
        while (excess := self.backend.excess(need)) > 0:
            if not self.shed(excess):
                return False
        return True

    def shed(self, size: int) -> int:
        """Drop the cheapest `size` bytes, or all that can be. Returns the bytes dropped."""
        ranking, freed = self._ranking, 0
        # Ranking anew for each operator would make a step quadratic in its length.
        if ranking is not None and abs(ranking.now - self.now) <= len(self.kept) // 32:
            freed = self._shed_from(ranking, size)
        if freed < size:
            self._ranking = Ranking(self.kept, self.now)
            freed += self._shed_from(self._ranking, size - freed)
        return freed

    def drop(self, value: Value) -> None:
        if value in self.kept:
            del self.kept[value]
            self.kept_bytes -= value.size
            value.data = None

    def finish_pass(self) -> Tally:
        """Backward is over: let go of what only its replays used, and report."""
        for value in [value for value in self.kept if not value.saves]:
            self.drop(value)
        self._ranking = None
        tally, self.tally = self.tally, Tally()
        return tally

    def _shed_from(self, ranking: Ranking, size: int) -> int:
        freed = 0
        for value in ranking:
            if self.backend.in_use(value) or not self.backend.may_drop(value):
                continue
            self.drop(value)
            freed += value.size
            if freed >= size:
                break
        return freed

    def _keep(self, value: Value, data: object) -> None:
        if value.data is None:
            value.data = data
            self.kept[value] = None
            self.kept_bytes += value.size

    def _present(self, value: Value) -> bool:
        if value.data is None and (data := self.backend.find(value)) is not None:
            self._keep(value, data)
        return value.data is not None

    def _restore(self, target: Value) -> None:
        """Replay what is missing in the forward pass's own order, which is known to need little."""
        plan = self._plan(target)
        pins = Counter(value for op in plan for value in op.inputs)
        pins[target] += 1
        for value, count in pins.items():
            value.pins += count
        try:
            for op in plan:
                self._replay(op)
                for value in op.inputs:
                    value.pins -= 1
                    pins[value] -= 1
        finally:
            for value, count in pins.items():
                value.pins -= count

    def _plan(self, target: Value) -> list[Op]:
        assert target.op is not None
        pending, plan = [target.op], {target.op}
        while pending:
            for value in pending.pop().inputs:
                if value.op is not None and value.op not in plan and not self._present(value):
                    plan.add(value.op)
                    pending.append(value.op)
        # An operator is in the plan for one of its outputs; another may be only in the job's hands.
        for op in plan:
            for value in op.outputs:
                self._present(value)
        return sorted(plan, key=lambda op: op.position)

    def _replay(self, op: Op) -> None:
        old = op.overwrites
        in_place = old is not None and self._expendable(old)
        need = op.need + (old.size if old is not None and not in_place else 0)
        if not self.make_room(need):
            self.backend.cornered(need)
        missing = [value for value in op.outputs if value.data is None]
        blocks = self.backend.replay(op, missing, in_place)
        if old is not None and in_place:
            self.drop(old)
        for value, data in zip(missing, blocks, strict=True):
            self._keep(value, data)
        self._ranking = None
        self.tally.replays += 1
        self.tally.replay_work += op.cost

    def _expendable(self, value: Value) -> bool:
        return value.op is not None and value.pins == 1 and not value.saves and not self.backend.in_use(value)

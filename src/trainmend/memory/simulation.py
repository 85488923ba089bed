"""Runs the scheduler over a trace, to learn what a limit would cost and the least that can be met."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainmend.memory.graph import Op, Value
from trainmend.memory.scheduler import Scheduler
from trainmend.memory.trace import Event, Loaded, Made, Ran, Released, Saved, Unsaved


@dataclass(frozen=True)
class Outcome:
    peak: int
    effort: float  # the work replayed, in forward passes


class _Unmet(Exception):
    pass


class _Simulation:
    """A backend that only counts bytes."""

    def __init__(self, limit: int, work_allowed: float) -> None:
        self.scheduler = Scheduler(self)
        self.peak = 0
        self._limit = limit
        self._work_allowed = work_allowed
        self._fixed = 0
        self._values: dict[int, Value] = {}
        self._held: set[Value] = set()

    def apply(self, event: Event) -> None:
        scheduler, values = self.scheduler, self._values
        match event:
            case Ran(need, fixed):
                self._fixed = fixed
                if not scheduler.make_room(need):
                    self.cornered(need)
                self._take(need)
            case Made():
                inputs = tuple(values[number] for number in event.inputs)
                overwrites = None if event.overwrites is None else values[event.overwrites]
                op = Op(inputs, event.position, event.cost, event.need, overwrites)
                scheduler.now = event.position
                for number, size in event.outputs:
                    values[number] = Value(size, op)
                    self._held.add(values[number])
            case Saved(number, position):
                scheduler.save(values[number], True, position)
            case Loaded(number, position):
                scheduler.load(values[number], position)
                self._held.add(values[number])
            case Unsaved(number, position):
                scheduler.unsave(values[number], position)
            case Released(number):
                self._held.discard(values[number])

    def excess(self, need: int) -> int:
        unkept = sum(value.size for value in self._held if value.data is None)
        return self._fixed + self.scheduler.kept_bytes + unkept + need - self._limit

    def in_use(self, value: Value) -> bool:
        return value in self._held

    def may_drop(self, value: Value) -> bool:
        return True

    def find(self, value: Value) -> object:
        return True if value in self._held else None

    def replay(self, op: Op, outputs: list[Value], in_place: bool) -> list[object]:
        if self.scheduler.tally.replay_work + op.cost > self._work_allowed:
            raise _Unmet
        self._take(op.need + (op.overwrites.size if op.overwrites and not in_place else 0))
        return [True] * len(outputs)

    def cornered(self, need: int) -> None:
        raise _Unmet

    def _take(self, need: int) -> None:
        self.peak = max(self.peak, self.excess(need) + self._limit)


def simulate(trace: Sequence[Event], limit: int, effort: float) -> Outcome | None:
    """Run `trace` under `limit`. None if that fails, or replays more than `effort` forward passes."""
    forward = sum(event.cost for event in trace if isinstance(event, Made))
    simulation = _Simulation(limit, effort * forward)
    try:
        for event in trace:
            simulation.apply(event)
    except _Unmet:
        return None
    return Outcome(simulation.peak, simulation.scheduler.tally.replay_work / forward if forward else 0.0)


def least_limit(trace: Sequence[Event], effort: float) -> int:
    """The least limit, to half a percent, under which `trace` runs within `effort`."""
    unlimited = simulate(trace, 1 << 62, effort)
    assert unlimited is not None
    low = max((event.fixed + event.need for event in trace if isinstance(event, Ran)), default=0) - 1
    high = unlimited.peak
    while high - low > max(1, high // 200):
        middle = (low + high) // 2
        if outcome := simulate(trace, middle, effort):
            high = outcome.peak
        else:
            low = middle
    return high

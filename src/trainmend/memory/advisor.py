"""Learns from the passes that a job has made what to advise in the next ones."""

from collections import Counter
from collections.abc import Callable, Sequence

from trainmend.memory.graph import Advice, Op, Value
from trainmend.memory.offload import Host
from trainmend.memory.planning import make_plan
from trainmend.memory.scheduler import Tally
from trainmend.memory.trace import Event, Recorder

_SAME_SIZE = 0.15  # a plan is an order of dropping, so it serves inputs somewhat larger or smaller
_MOST_NAMES = 200_000
_FIRST_TRACES = 3  # and one more each time that the job's age doubles


class Advisor:
    def __init__(self, in_use: Callable[[Value], bool], host: Host | None) -> None:
        self.recorder: Recorder | None = Recorder(in_use)
        self._in_use = in_use
        self._host = host
        self._advice: dict[int, Advice] = {}
        self._seen: Counter[int] = Counter()
        self._graph = 0
        self._planned: dict[int, int] = {}  # the bytes saved, by graph
        self._passes = self._traces = 0

    def name(self, op: Op, kind: int, outputs: list[Value]) -> None:
        """Name each value for how it was made, which finds it again in a later step at any size."""
        lineage = hash((kind, *[value.name for value in op.inputs]))
        if len(self._seen) > _MOST_NAMES:  # forward passes with no backward, beside a graph that lives on
            self._seen.clear()
        self._seen[lineage] += 1
        self._graph = name = hash((lineage, self._seen[lineage]))
        for value in outputs:
            value.name = name + value.index

    def advice(self, value: Value) -> Advice | None:
        return self._advice.get(value.name)

    def restart(self) -> None:
        """The forward pass so far was not for training."""
        self._seen.clear()
        if self.recorder:
            self.recorder = Recorder(self._in_use)

    def plan(self, trace: Sequence[Event], limit: int) -> None:
        """`trace` is the recorder's, or that as it will be in later steps."""
        assert self.recorder is not None
        names, self.recorder = self.recorder.names, None
        plan = make_plan(trace, limit, self._host)
        for name in names:
            self._advice.pop(name, None)
        self._advice.update({names[number]: advice for number, advice in plan.items()})

    def passed(self) -> None:
        self._passes += 1
        self._seen.clear()

    def review(self, tally: Tally, limit: int) -> None:
        """After a pass: plan from it if it was recorded, and record the next if there is more to learn."""
        if self.recorder and tally.dropped:
            self._planned[self._graph] = tally.saved
            self.plan(self.recorder.events, limit)
        self.recorder = None
        planned = self._planned.get(self._graph, 0)
        if tally.dropped and abs(tally.saved - planned) > _SAME_SIZE * planned:
            self.record()

    def record(self) -> None:
        """Record the next pass, unless planning has had its share of the job's time."""
        if self._traces < _FIRST_TRACES + self._passes.bit_length():
            self._traces += 1
            self.recorder = Recorder(self._in_use)

    def expect_change(self) -> None:
        """The job's graph is being changed on purpose."""
        self._traces = 0
        self._planned.clear()

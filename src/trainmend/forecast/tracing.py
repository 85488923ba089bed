"""Turns part of a recording into the trace that a live run would write, for `run`'s own scheduler.

A recording does not say what autograd saved. A block that forward made is taken to be saved if backward
reads or frees it; if backward frees it, the job itself let go of it after its last use in forward.
"""

from collections import defaultdict

from trainmend.forecast.levels import least_size
from trainmend.memory import trace
from trainmend.memory.recording import Begin, Computed, Give, Phase, Recording, Take

_REPLAY_OVERHEAD = 10e-6  # seconds for each operator, as a live run reckons on a GPU


class _Uses:
    """What becomes of each block within a span of events."""

    def __init__(self, recording: Recording, span: range) -> None:
        self.last_forward: dict[int, int] = {}  # the index of the operator
        self.last_write: dict[int, int] = {}
        self.read_in_backward: set[int] = set()
        self.freed_in_backward: set[int] = set()
        phase: Phase = "forward"
        for index in span:
            event = recording.events[index]
            if type(event) is Begin:
                phase = event.phase
            elif type(event) is Computed and phase == "backward":
                self.read_in_backward.update(event.reads)
            elif type(event) is Computed:
                self.last_forward.update(dict.fromkeys(event.reads + event.writes, index))
                self.last_write.update(dict.fromkeys(event.writes, index))
            elif type(event) is Give and phase == "backward":
                self.freed_in_backward.add(event.block)


class _Writer:
    def __init__(self, recording: Recording, span: range, fixed: int) -> None:
        self.events: list[trace.Event] = []
        self._blocks = recording.blocks
        self._uses = _Uses(recording, span)
        self._phase: Phase = "forward"
        self._fixed = fixed  # bytes that are not values
        self._before = self._high = fixed  # as the current operator began, and at its height
        self._new: set[int] = set()  # blocks that it has taken
        self._blank: set[int] = set()  # taken earlier, and yet to be filled
        self._values: dict[int, int] = {}  # each block's current version
        self._saved: dict[int, int] = {}  # the position at which backward wants it
        self._sources: set[int] = set()  # what replays read and cannot make
        self._lingering = 0  # bytes of those that the job has freed, and the tape keeps
        self._let_go: defaultdict[int, list[int]] = defaultdict(list)
        self._count = 0
        self._now = 0

    def begin(self, phase: Phase) -> None:
        if self._phase == "backward" and phase != "backward" and not self._saved:
            self._fixed -= self._lingering
            self._lingering = 0
        self._phase = phase

    def take(self, block: int) -> None:
        if not self._new:
            self._before = self._high = self._fixed
        self._new.add(block)
        self._fixed += self._size(block)
        self._high = max(self._high, self._fixed)

    def give(self, block: int) -> None:
        if block in self._values:
            self._retire(block)
        elif block in self._sources and self._phase != "backward":
            self._lingering += self._size(block)
        else:
            self._fixed -= self._size(block)

    def computed(self, index: int, operator: Computed) -> None:
        fixed, need = (self._before, self._high - self._before) if self._new else (self._fixed, 0)
        if self._phase == "backward":
            self._backward(operator, trace.Ran(need, fixed, operator.cost))
        else:
            self.events.append(trace.Ran(need, fixed, operator.cost))
            self._forward(index, operator, need)
        self._new = set()

    def _size(self, block: int) -> int:
        return least_size(self._blocks[block])

    def _retire(self, block: int) -> None:
        value = self._values.pop(block)
        self.events.append(trace.Released(value))
        if block in self._saved:
            self.events.append(trace.Unsaved(value, self._saved.pop(block)))

    def _backward(self, operator: Computed, ran: trace.Ran) -> None:
        loaded = [block for block in operator.reads if block in self._saved]
        for block in loaded:
            self._now = min(self._now, self._saved[block])
            self.events.append(trace.Loaded(self._values[block], self._now))
        self.events.append(ran)
        borrowed = (block for block in loaded if block in self._uses.freed_in_backward)
        self.events += (trace.Released(self._values[block]) for block in borrowed)

    def _forward(self, index: int, operator: Computed, need: int) -> None:
        self._now = index
        if operator.replayable:
            self._made(index, operator, need)
        else:
            for block in operator.writes:
                if block in self._values:
                    self._retire(block)
                    self._fixed += self._size(block)
                elif block in self._new and "empty" in operator.operator:
                    self._blank.add(block)
                else:
                    self._blank.discard(block)
        for block in self._let_go.pop(index, ()):
            if block in self._values:
                self.events.append(trace.Released(self._values[block]))

    def _made(self, index: int, operator: Computed, need: int) -> None:
        values, uses = self._values, self._uses
        fresh = [block for block in operator.writes if block in self._new or block in self._blank]
        rewritten = [block for block in operator.writes if block in values][:1]
        if not (fresh or rewritten):
            return
        self._sources.update(block for block in operator.reads if block not in values and block not in fresh)
        inputs = tuple({values[block]: None for block in (*operator.reads, *rewritten) if block in values})
        overwrites = values[rewritten[0]] if rewritten else None
        need += sum(self._size(block) for block in fresh if block in self._blank)
        self._blank.difference_update(fresh)
        self._fixed -= sum(map(self._size, fresh))
        made = dict(enumerate((*fresh, *rewritten), self._count))
        self._count += len(made)
        outputs = tuple((value, self._size(block)) for value, block in made.items())
        self.events.append(
            trace.Made(inputs, outputs, index, operator.cost + _REPLAY_OVERHEAD, need, overwrites)
        )
        if rewritten:
            self._retire(rewritten[0])
        for value, block in made.items():
            values[block] = value
            freed = block in uses.freed_in_backward
            if uses.last_write[block] == index and (freed or block in uses.read_in_backward):
                self._saved[block] = uses.last_forward[block]
                self.events.append(trace.Saved(value, self._saved[block]))
                if freed:
                    self._let_go[uses.last_forward[block]].append(block)


def trace_of(recording: Recording, span: range, fixed: int) -> list[trace.Event]:
    """`span` starts with a forward pass, at which time `fixed` bytes are in use."""
    writer = _Writer(recording, span, fixed)
    for index in span:
        event = recording.events[index]
        if type(event) is Take:
            writer.take(event.block)
        elif type(event) is Give:
            writer.give(event.block)
        elif type(event) is Computed:
            writer.computed(index, event)
        elif type(event) is Begin:
            writer.begin(event.phase)
    return writer.events

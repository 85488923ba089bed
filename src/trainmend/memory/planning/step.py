"""A trace as tables. Time is counted in slots: one for each operator that the job runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainmend.memory.trace import Event, Loaded, Made, Ran, Released, Saved, Unsaved

NEVER = 1 << 60


@dataclass(slots=True, eq=False)
class Node:
    """A value."""

    number: int
    size: int
    maker: int  # an index into `Step.makers`
    born: int
    released: int = NEVER  # when the job first lets go of it
    loaded: int = NEVER  # when backward first asks for it
    loaded_at: int = 0  # the position that backward has then reached
    unsaved: int = NEVER
    saved: bool = False
    overwritten: bool = False
    readers: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Maker:
    """An operator of the forward pass."""

    inputs: list[Node]
    outputs: list[Node]
    cost: float
    position: int


class Step:
    def __init__(self, trace: Sequence[Event]) -> None:
        self.makers: list[Maker] = []
        self.nodes: dict[int, Node] = {}
        self.levels: list[int] = []  # the memory in each slot, if nothing is dropped
        self.saved_levels: list[int] = []  # the part of it that is saved
        self.clock = [0.0]  # when each slot starts
        self._holders: dict[Node, int] = {}
        self._held: set[Node] = set()
        self._live = self._saved = 0
        for event in trace:
            self._read(event)
        self.saved = [node for node in self.nodes.values() if node.saved]

    def _read(self, event: Event) -> None:
        now = len(self.levels)
        if isinstance(event, Ran):
            self.levels.append(event.fixed + self._live + event.need)
            self.saved_levels.append(self._saved)
            self.clock.append(self.clock[-1] + event.cost)
            return
        if isinstance(event, Made):
            self._made(event, now)
            return
        node = self.nodes[event.value]
        saves = self._holders[node] - (node in self._held)
        if isinstance(event, Saved):
            node.saved, node.unsaved = True, NEVER
            self._saved += 0 if saves else node.size
            self._count(node, 1)
        elif isinstance(event, Unsaved):
            if saves == 1:
                self._saved -= node.size
                node.unsaved = now
            self._count(node, -1)
        elif isinstance(event, Loaded):
            if node.loaded == NEVER:
                node.loaded, node.loaded_at = now, event.position
            self._hold(node)
        elif isinstance(event, Released) and node in self._held:
            node.released = min(node.released, now)
            self._held.remove(node)
            self._count(node, -1)

    def _made(self, event: Made, now: int) -> None:
        index = len(self.makers)
        inputs = [self.nodes[number] for number in event.inputs]
        for node in inputs:
            node.readers.append(index)
        if event.overwrites is not None:
            self.nodes[event.overwrites].overwritten = True
        outputs = [Node(number, size, index, now) for number, size in event.outputs]
        for node in outputs:
            self.nodes[node.number] = node
            self._holders[node] = 0
            self._hold(node)
        self.makers.append(Maker(inputs, outputs, event.cost, event.position))

    def _hold(self, node: Node) -> None:
        if node not in self._held:
            self._held.add(node)
            self._count(node, 1)

    def _count(self, node: Node, change: int) -> None:
        before = self._holders[node]
        self._holders[node] = after = before + change
        self._live += node.size * (bool(after) - bool(before))

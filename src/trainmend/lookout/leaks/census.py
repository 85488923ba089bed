"""Counts what each of the job's containers and graphs holds, to see which of them grow."""

import sys
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from trainmend.lookout.objects import inert
from trainmend.lookout.objects.arrays import library_of, unobserved
from trainmend.lookout.objects.blocks import block_of
from trainmend.lookout.objects.holders import Holder, variables_of, walk
from trainmend.lookout.objects.library import HOST, Library, nodes_behind

_MOST_HOLDERS, _WIDTH = 20_000, 32
_MOST_NODES, _MOST_NODES_IN_ALL = 40_000, 160_000
_MOST_NAMES = 4
_WEIGHED = 8  # of a container's newest items
_NODE = 600  # bytes of the host's, about, for a node that has saved nothing


@dataclass(slots=True)
class Weight:
    """Bytes on each device."""

    own: Counter[str] = field(default_factory=Counter)
    in_graphs: Counter[str] = field(default_factory=Counter)
    has_more: bool = False  # there is a graph that could not be weighed

    def on(self, device: str) -> int:
        return self.own[device] + self.in_graphs[device]


@dataclass(slots=True)
class Count:
    """It holds nothing of the job's, and so can be kept from one step to another."""

    items: int | None  # None for a tensor
    weight: Weight  # of a tensor
    is_saturated: bool = False  # its graph is too long to walk


@dataclass
class Grower:
    holders: list[Holder]  # its names
    gain: Weight  # since the census before
    most_to_come: float | None = None  # times that gain, if the container has a limit of its own

    @property
    def is_container(self) -> bool:
        return inert.length(self.holders[0].thing) is not None


class Census:
    """It holds the job's objects, and must be dropped before the job goes on. Only `counts` may be kept."""

    def __init__(self, libraries: Mapping[str, Library], frames: Sequence[FrameType]) -> None:
        self.counts: dict[Hashable, Count] = {}
        self._libraries = libraries
        self._names: dict[Hashable, list[Holder]] = {}
        self._graphs: dict[Hashable, tuple[Any, Count]] = {}
        self._nodes_left = _MOST_NODES_IN_ALL
        names: dict[int, list[Holder]] = {}
        with unobserved():
            for holder, is_new in walk(variables_of(frames), _MOST_HOLDERS, _WIDTH):
                if is_new and (count := self._count(holder.thing)):
                    root = holder.path()[0]
                    key = root.file, root.code, holder.name
                    self.counts[key], self._names[key] = count, names.setdefault(id(holder.thing), [])
                if len(known := names.get(id(holder.thing), ())) < _MOST_NAMES and isinstance(known, list):
                    known.append(holder)

    def growers(self, before: dict[Hashable, Count]) -> dict[Hashable, Grower]:
        found = {}
        with unobserved():
            for key, count in self.counts.items():
                if (earlier := before.get(key)) and (grower := self._grown(self._names[key], earlier, count)):
                    found[key] = grower
        return found

    def _count(self, thing: Any) -> Count | None:
        if (items := inert.length(thing)) is not None:
            return Count(items, Weight())
        if not (block := block_of(thing, self._libraries)):
            return None
        weight = Weight(Counter({block.device: block.size}))
        library = self._libraries.get(library_of(thing) or "")
        if not library or (node := library.node_of(thing)) is None:
            return Count(None, weight)
        if (identity := library.identity_of(node)) not in self._graphs:
            seen: dict[Hashable, Any] = {}
            graph = Count(None, Weight())
            self._weigh_graph(library, node, graph.weight, seen, set())
            graph.is_saturated = len(seen) >= _MOST_NODES
            self._graphs[identity] = node, graph
        graph = self._graphs[identity][1]
        weight.in_graphs, weight.has_more = graph.weight.in_graphs, graph.weight.has_more
        return Count(None, weight, graph.is_saturated)

    def _grown(self, holders: list[Holder], before: Count, now: Count) -> Grower | None:
        if now.items is None:
            own, in_graphs = (
                now.weight.own - before.weight.own,
                now.weight.in_graphs - before.weight.in_graphs,
            )
            gain = Weight(own, in_graphs, now.is_saturated or (now.weight.has_more and bool(in_graphs)))
            return Grower(holders, gain) if own or in_graphs or gain.has_more else None
        if before.items is None or (added := now.items - before.items) <= 0:
            return None
        thing = holders[0].thing
        limit = vars(deque)["maxlen"].__get__(thing) if inert.is_a(thing, deque) else None
        return Grower(
            holders, self._weigh_newest(thing, added), (limit - now.items) / added if limit else None
        )

    def _weigh_newest(self, container: Any, added: int) -> Weight:
        if type(container) is bytearray:
            return Weight(Counter({HOST: added}))
        sample = min(added, _WEIGHED)
        items = [item for _, item in inert.items(container, sample + 1, last=True)]
        weight, nodes, blocks = Weight(), dict[Hashable, Any](), set[Hashable]()
        # What the item before them holds too, such as the model's weights, is not theirs.
        self._weigh(items[sample:], Weight(), nodes, blocks)
        self._weigh(items[:sample], weight, nodes, blocks)
        for sizes in (weight.own, weight.in_graphs):
            for device in sizes:
                sizes[device] = sizes[device] * added // sample
        return weight

    def _weigh(
        self, items: list[Any], weight: Weight, nodes: dict[Hashable, Any], blocks: set[Hashable]
    ) -> None:
        weight.own[HOST] += sum(sys.getsizeof(item) for item in items if type(item) in (int, float, str))
        for holder, is_new in walk(
            [Holder(item, "") for item in items], _MOST_HOLDERS // 4, _MOST_HOLDERS // 4
        ):
            thing = holder.thing
            if is_new and type(thing) in (list, tuple, dict, set):
                is_of_numbers = any(type(item) is float for _, item in inert.items(thing, 1))
                weight.own[HOST] += sys.getsizeof(thing) + is_of_numbers * len(thing) * sys.getsizeof(0.0)
            elif (block := block_of(thing, self._libraries)) and block[:2] not in blocks:
                blocks.add(block[:2])
                weight.own[block.device] += block.size
                library = self._libraries.get(library_of(thing) or "")
                if library and (node := library.node_of(thing)) is not None:
                    self._weigh_graph(library, node, weight, nodes, blocks)

    def _weigh_graph(
        self, library: Library, root: Any, weight: Weight, nodes: dict[Hashable, Any], blocks: set[Hashable]
    ) -> None:
        weight.has_more |= not library.shows_saved
        for node in nodes_behind(library, root, nodes, len(nodes) + min(_MOST_NODES, self._nodes_left)):
            self._nodes_left -= 1
            weight.in_graphs[HOST] += _NODE
            for block in library.saved_by(node) if library.shows_saved else ():
                if block[:2] not in blocks:
                    blocks.add(block[:2])
                    weight.in_graphs[block.device] += block.size

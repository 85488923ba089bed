"""What to drop, if each operator is replayed at most once.

Give memory a price, in seconds a byte, and drop each saved value that costs less than that to make
again. A saved input costs nothing, since it is kept or replayed for its own sake. Any other input is
either replayed too or kept as an anchor, whichever is cheaper, and its readers share that cost.
"""

import math
from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate

from trainmend.memory import ranking
from trainmend.memory.planning.step import Node, Step

_BISECTIONS = 7


@dataclass
class Sketch:
    prices: dict[Node, float]  # of making each value again, in seconds a byte
    dropped: set[Node]  # saved values
    anchors: dict[Node, int]  # each with the slot of its last use
    replayed: set[int]  # makers


def sketch_at(step: Step, price: float, free: Set[Node]) -> Sketch:
    """`free` values are there whatever the price: kept at a cut, or offloaded."""
    prices = _prices(step, price, free)
    dropped = {
        node
        for node in step.saved
        if prices[node] <= price
        and node.released < node.loaded
        and node.size >= ranking.SMALLEST
        and node not in free
    }
    missing = {node: min(node.loaded, node.unsaved) for node in dropped}
    anchors: dict[Node, int] = {}
    replayed = set()
    for index in range(len(step.makers) - 1, -1, -1):
        maker = step.makers[index]
        if due := [missing[node] for node in maker.outputs if node in missing]:
            replayed.add(index)
            last = max(due)
            for node in maker.inputs:
                if not node.saved:
                    kept = not node.overwritten and (node in free or prices[node] > price)
                    uses = anchors if kept else missing
                    uses[node] = max(uses.get(node, 0), last)
    return Sketch(prices, dropped, anchors, replayed)


def _prices(step: Step, price: float, free: Set[Node]) -> dict[Node, float]:
    prices: dict[Node, float] = {}
    shares: dict[Node, float] = {}
    for maker in step.makers:
        cost, size = maker.cost, 0
        for node in maker.inputs:
            cost += shares.get(node, 0.0)
        for node in maker.outputs:
            size += node.size if node.saved or node.readers else 0
        each = cost / max(size, 1)
        for node in maker.outputs:
            prices[node] = each
            if node.readers and not node.saved and node not in free:
                shares[node] = (
                    (each if node.overwritten else min(each, price)) * node.size / len(node.readers)
                )
    return prices


def peak_of(step: Step, sketch: Sketch, away: Set[Node]) -> int:
    """The peak if each value came back only as backward asked for it. `away` values are offloaded."""
    end = len(step.levels)
    changes = [0] * (end + 1)
    for node in (*sketch.dropped, *away):
        if node.released < (back := min(node.loaded, node.unsaved, end)):
            changes[node.released] -= node.size
            changes[back] += node.size
    for node, last in sketch.anchors.items():
        if node.released < (gone := min(last + 1, end)):
            changes[node.released] += node.size
            changes[gone] -= node.size
    return max(map(int.__add__, step.levels, accumulate(changes)), default=0)


def cheapest_sketch(step: Step, limit: int, free: Set[Node], away: Set[Node]) -> Sketch:
    """The sketch at the lowest price that meets `limit`; or, if none does, the nearest."""
    known = [price for price in _prices(step, 0.0, free).values() if 0 < price < math.inf] or [1.0]
    # With no anchor, a value may cost all that comes before it.
    low, high = min(known) / 2, max(known) * 4
    best = sketch_at(step, high, free)
    least = peak_of(step, best, away)
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        sketch = sketch_at(step, middle, free)
        if peak_of(step, sketch, away) <= max(limit, least):
            best, high = sketch, middle
        else:
            low = middle
    return best

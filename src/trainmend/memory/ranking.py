"""Which kept value is the cheapest to do without, where no plan says.

A value's score is the work that dropping it adds, over the bytes freed and the time until they
are needed back. The work counts the dropped values on both sides of it, which is what leaves
checkpoints along a deep chain (the heuristic of Kirisame et al., Dynamic Tensor Rematerialization).
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator

from trainmend.memory.graph import Op, Value

SMALLEST = 4096  # dropping less than a page frees nothing
_LONGEST_WALK = 256  # operators; without a bound, pricing a deep network is quadratic
_DAMPING = 0.5  # on the wait: undamped, it drops costly early values before cheap late ones


def price(value: Value) -> float:
    """The work that hangs on `value` being kept."""
    assert value.op is not None
    if value.copy:
        return value.copy.cost
    return sum(op.cost for op in _dropped_after(value, _LONGEST_WALK)) + _work_to_make(value.op)


def feeds_a_replay(value: Value) -> bool:
    return next(_dropped_after(value, math.inf), None) is not None


def _work_to_make(op: Op) -> float:
    work, pending, seen = 0.0, [op], {op}
    while pending and len(seen) < _LONGEST_WALK:
        op = pending.pop()
        work += op.cost
        for value in op.inputs:
            if value.data is None and value.op is not None and value.op not in seen:
                if value.copy:
                    work += value.copy.cost
                else:
                    seen.add(value.op)
                    pending.append(value.op)
    return work


def _dropped_after(value: Value, longest: float) -> Iterator[Op]:
    """The makers of the dropped values that backward will ask for, and whose replay reads `value`."""
    pending = [value]
    seen: set[Op] = set()
    while pending and len(seen) < longest:
        for op in pending.pop().readers:
            if op not in seen:
                seen.add(op)
                for output in op.outputs:
                    if output.data is None and output.copy is None:
                        pending.append(output)
                        if output.saves:
                            yield op


class Ranking:
    """Kept values, best to drop first, as seen from one position in the step.

    Pricing walks the graph, so a value enters with a lower bound, or its last price, and is priced
    only on reaching the top. One ranking serves many requests for room.
    """

    def __init__(self, values: Iterable[Value], now: int) -> None:
        self.now = now
        self._order = itertools.count()
        self._heap = [self._entry(value) for value in values if value.size >= SMALLEST]
        heapq.heapify(self._heap)

    def add(self, value: Value) -> None:
        """The value has been kept since, or its price may have fallen."""
        if value.size >= SMALLEST:
            heapq.heappush(self._heap, self._entry(value))

    def __iter__(self) -> Iterator[Value]:
        heap = self._heap
        while heap:
            bound, order, value = heapq.heappop(heap)
            if value.data is None or value.pins:
                continue
            value.price = price(value)
            score = self._score(value, value.price)
            if score > bound and heap and score > heap[0][0]:
                heapq.heappush(heap, (score, order, value))
            else:
                yield value

    def _entry(self, value: Value) -> tuple[float, int, Value]:
        assert value.op is not None
        work = (value.copy or value.op).cost if value.price is None else value.price
        return self._score(value, work), next(self._order), value

    def _score(self, value: Value, work: float) -> float:
        assert value.op is not None
        # Backward retraces forward, so the distance from here is the wait in either direction.
        needed_at = value.saves[-1] if value.saves else value.op.position
        wait: float = (abs(self.now - needed_at) + 1) ** _DAMPING
        return work / (value.size * wait)

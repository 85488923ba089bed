"""What a job's earlier passes say about the memory of the one that is starting, from its inputs alone.

A pass is a few calls of the job's outermost layers. Any of them may be the heavy one, so each is
expected to take all that a measured pass took, scaled by how far the inputs and the calls have grown since.
"""

import math
from collections import deque
from collections.abc import Hashable

Shapes = tuple[tuple[int, ...], ...]
_REMEMBERED = 32  # inputs, for each caller
_CACHED = 4096
_MARGIN = 1.1  # for sizes that depend on the data
_UNSEEN_GROWTH = 4.0  # for a call whose inputs show no size
_UNKNOWN = math.inf, 1.0, 1


class Envelope:
    def __init__(self) -> None:
        self._measured: dict[Hashable, dict[Shapes, tuple[float, int]]] = {}
        self._cache: dict[tuple[Hashable, Shapes], tuple[float, float, int]] = {}
        self._latest: deque[tuple[Hashable, Shapes]] = deque(maxlen=_CACHED)
        self.start_pass()

    def start_pass(self) -> None:
        self.calls = 0
        self._shares = self._whole = 0.0
        self._growth = 1.0
        self._latest.clear()

    def expect(self, caller: Hashable, shapes: Shapes) -> float:
        """Count one more call. Returns the most that the pass so far should take; infinite if unknown."""
        call = caller, shapes
        whole, growth, calls = self._cache.get(call) or self._estimate(call)
        self._latest.append(call)
        self.calls += 1
        self._shares += whole / calls
        if whole > self._whole:
            self._whole = whole
        if growth > self._growth:
            self._growth = growth
        return max(self._whole, self._shares) * self._growth

    def learn(self, size: int) -> None:
        """The pass took `size` bytes."""
        self._cache.clear()
        for caller, shapes in self._latest:
            measured = self._measured.setdefault(caller, {})
            measured.pop(shapes, None)
            measured[shapes] = max(size, 1) * _MARGIN, self.calls
            if len(measured) > _REMEMBERED:
                del measured[next(iter(measured))]

    def forget(self) -> None:
        self._measured.clear()
        self._cache.clear()

    def _estimate(self, call: tuple[Hashable, Shapes]) -> tuple[float, float, int]:
        caller, shapes = call
        measured = self._measured.get(caller, {})
        known = [(whole, _growth(old, shapes), calls) for old, (whole, calls) in measured.items()]
        if len(self._cache) >= _CACHED:
            self._cache.clear()
        self._cache[call] = estimate = min(known, key=lambda each: each[0] * each[1], default=_UNKNOWN)
        return estimate


def _growth(old: Shapes, new: Shapes) -> float:
    """Squared, as attention's memory is."""
    if list(map(len, old)) != list(map(len, new)):
        return math.inf
    ratios = [
        math.prod(max(1.0, after / max(before, 1)) for before, after in zip(*pair, strict=True))
        for pair in zip(old, new, strict=True)
    ]
    return max(ratios) ** 2 if ratios else _UNSEEN_GROWTH

"""Tells a level that climbs steadily, at any pace, from one that settles, jumps or goes up and down."""

from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise

from trainmend.sizes import MIB

_SPANS = 5  # in a row, each with a higher floor than the one before
_LEAST_SHARE = 0.25  # of the mean slope, in each
_LEAST_RISE = 2 * MIB  # over them all


@dataclass(frozen=True)
class Climb:
    rate: float  # bytes a step
    span: int  # steps, in any run of which the level rises
    base: int  # the level at which it was first seen


@dataclass(slots=True)
class _Scale:
    floors: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_SPANS))  # step and level
    highest: int = 0
    waiting: int | None = None  # the first of a pair, which makes one floor at the next scale


class Trend:
    """Keeps the lowest level in each run of 1, 2, 4... readings. A cycle has a level floor at some scale."""

    def __init__(self) -> None:
        self._scales: list[_Scale] = []

    def add(self, step: int, level: int) -> list[Climb]:
        """The climbs that this reading completes, the shortest first."""
        climbs = []
        for index in range(64):
            if index == len(self._scales):
                self._scales.append(_Scale())
            scale = self._scales[index]
            scale.floors.append((step, level))
            if level > scale.highest:
                scale.highest = level
                if climb := _climb(scale.floors):
                    climbs.append(climb)
            if scale.waiting is None:
                scale.waiting = level
                break
            level, scale.waiting = min(level, scale.waiting), None
        return climbs


def _climb(floors: deque[tuple[int, int]]) -> Climb | None:
    (first_step, first), (last_step, last) = floors[0], floors[-1]
    if len(floors) < _SPANS or last - first < _LEAST_RISE:
        return None
    slopes = sorted((high - low) / (end - start) for (start, low), (end, high) in pairwise(floors))
    rate = (last - first) / (last_step - first_step)
    return Climb(rate, last_step - floors[-2][0], first) if slopes[0] >= _LEAST_SHARE * rate else None

"""The arithmetic of an out-of-memory message: who had how much of the card."""

import math
from dataclasses import dataclass

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.finding import Finding
from trainmend.facts import Fact, Kind
from trainmend.language import Text
from trainmend.sizes import GIB, format_size

_CONTEXT = int(1.5 * GIB)  # the most that a process's own CUDA context and libraries usually take
_ITEM_SIZES = {"float": 4, "half": 2, "bfloat16": 2, "double": 8, "int32": 4, "int64": 8, "bool": 1}
_TAKEN = Text(
    "Only {free} of the card's {capacity} was free before the job took any.",
    "任务还没有申请显存时，显卡的 {capacity} 中就只剩 {free} 可用。",
)


@dataclass(frozen=True)
class Card:
    """Bytes, or None where the log does not say."""

    requested: int | None
    capacity: int | None
    free: int | None
    allocated: int | None  # in this process's tensors
    cached: int | None  # reserved by this process, and unused
    allowed: int | None

    @classmethod
    def at_failure(cls, case: Case, symptom: Fact) -> "Card":
        free, used = symptom.number("free"), symptom.number("device_used")
        allocated, reserved = symptom.number("allocated"), symptom.number("reserved")
        capacities = [symptom.number("capacity"), None if used is None or free is None else used + free]
        capacities += [gpu.number("capacity") for gpu in case.facts.all(Kind.GPU_LISTED)]
        # The allocator may log the size on a line of its own, ahead of the exception.
        alike = [sign.symptom for sign in case.standing if sign.symptom and sign.symptom.kind is symptom.kind]
        requests = [_tensor_size(symptom), *(fact.number("requested") for fact in (symptom, *alike))]
        return cls(
            requested=next(filter(None, requests), None),
            capacity=next(filter(None, capacities), None),
            free=free,
            allocated=allocated,
            cached=symptom.number("cached")
            if reserved is None or allocated is None
            else reserved - allocated,
            allowed=symptom.number("allowed"),
        )

    @property
    def available(self) -> int | None:
        """What this process had or could have had."""
        if self.allocated is None or self.free is None:
            return None
        total = self.allocated + (self.cached or 0) + self.free
        return min(total, self.allowed or total)

    @property
    def limit(self) -> int | None:
        return self.allowed if self.is_capped else self.capacity

    @property
    def held_by_others(self) -> int | None:
        """What is not accounted for, if that is too much to be this process's own overhead."""
        if self.available is None or not self.capacity or self.is_capped:
            return None
        rest = self.capacity - self.available
        return rest if rest > _CONTEXT + self.capacity / 6 else None

    @property
    def is_capped(self) -> bool:
        return bool(self.allowed and self.requested and (self.free or 0) > self.requested)

    @property
    def is_fragmented(self) -> bool:
        # A busy allocator always has a little unused, and a small request fails when the card is simply full.
        if not (self.cached and self.requested and self.limit):
            return False
        return self.cached > self.requested and self.cached > self.limit / 6

    @property
    def share_requested(self) -> float:
        return self.requested / self.capacity if self.requested and self.capacity else 0


def taken_before_the_start(case: Case) -> Finding | None:
    """The finding, if the framework saw most of the card in use before it took any."""
    for reading in case.facts.all(Kind.GPU_FREE, moment="start"):
        free, capacity = reading.number("free") or 0, reading.number("capacity") or 0
        if free < capacity / 2:
            note = _TAKEN.fill(free=format_size(free), capacity=format_size(capacity))
            return Finding("gpu-memory.other-process", "likely", notes=[note], evidence=[reading.source])
    return None


def _tensor_size(symptom: Fact) -> int | None:
    item_size = _ITEM_SIZES.get(symptom.text("dtype"))
    dimensions = [int(dimension) for dimension in symptom.text("shape").split(",") if dimension]
    return item_size * math.prod(dimensions) if item_size and dimensions else None

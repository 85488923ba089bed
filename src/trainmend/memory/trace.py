"""A step as plain data: what ran, what backward saved and used, and when the job let go of it.

A trace holds nothing that the scheduler decided, so it can be run again under any limit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from trainmend.memory.graph import Op, Value


@dataclass(frozen=True, slots=True)
class Ran:
    """The job ran an operator that needed `need` bytes, beside `fixed` bytes that cannot be replayed."""

    need: int
    fixed: int
    cost: float = 0.0


@dataclass(frozen=True, slots=True)
class Made:
    """The operator that has just run can be replayed. Values are numbered; sources are left out."""

    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, int], ...]  # number and size
    position: int
    cost: float
    need: int
    overwrites: int | None = None


@dataclass(frozen=True, slots=True)
class Saved:
    value: int
    position: int


@dataclass(frozen=True, slots=True)
class Loaded:
    value: int
    position: int


@dataclass(frozen=True, slots=True)
class Unsaved:
    value: int
    position: int


@dataclass(frozen=True, slots=True)
class Released:
    """The job no longer holds the value."""

    value: int


Event = Ran | Made | Saved | Loaded | Unsaved | Released


class Recorder:
    """Writes a live step down as a trace."""

    def __init__(self, in_use: Callable[[Value], bool]) -> None:
        self.events: list[Event] = []
        self.names: list[int] = []  # of the values, by number
        self._in_use = in_use
        self._numbers: WeakKeyDictionary[Value, int] = WeakKeyDictionary()
        self._unchecked = 0
        self._held: dict[Value, int] = {}

    def is_due(self) -> bool:
        """Whether to call `unkept_bytes`. At every operator it would be quadratic in what the job holds."""
        self._unchecked += 1
        return self._unchecked > len(self._held) // 64

    def unkept_bytes(self) -> int:
        """Note what the job has let go of. Returns the bytes that it holds and the scheduler does not."""
        self._unchecked = 0
        for value in [value for value in self._held if not self._in_use(value)]:
            self.events.append(Released(self._held.pop(value)))
        return sum(value.size for value in self._held if value.data is None)

    def made(self, op: Op, outputs: list[Value]) -> None:
        numbers = self._numbers
        for value in outputs:
            numbers[value] = self._held[value] = len(self.names)
            self.names.append(value.name)
        overwrites = None if op.overwrites is None else numbers.get(op.overwrites)
        copied = op.overwrites.size if op.overwrites is not None and overwrites is None else 0
        inputs = tuple(numbers[value] for value in op.inputs if value in numbers)
        sizes = tuple((numbers[value], value.size) for value in outputs)
        self.events.append(Made(inputs, sizes, op.position, op.cost, op.need + copied, overwrites))

    def saved(self, value: Value, position: int) -> None:
        if value in self._numbers:  # else it was made before the trace began
            self.events.append(Saved(self._numbers[value], position))

    def loaded(self, value: Value, position: int) -> None:
        if value in self._numbers:
            if self.is_due():
                self.unkept_bytes()
            self._held[value] = self._numbers[value]
            self.events.append(Loaded(self._numbers[value], position))

    def unsaved(self, value: Value, position: int) -> None:
        if value in self._numbers:
            self.events.append(Unsaved(self._numbers[value], position))

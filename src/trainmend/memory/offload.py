"""Copies of values on the host, and a model of the time that they take.

The job's thread runs ahead of its device, so it cannot ask whether a copy has landed. It goes by
a clock that adds up the operators' costs instead, and so does a simulation.
"""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

from trainmend.memory.graph import Value


@dataclass(frozen=True)
class Host:
    rate: float  # bytes a second, each way
    room: int
    hides: bool  # whether a copy can run beside the job's operators at no cost to them


class Link(Protocol):
    """Moves data between the device and the host. A copy may still be under way when a call returns."""

    host: Host

    def send(self, value: Value) -> object:
        """Start copying the value's data. Returns the copy, which is freed with its last reference."""

    def receive(self, copy: object) -> object:
        """Start copying back. Returns the data."""

    def wait(self, copy: object) -> None:
        """Hold the job's next operators until the copy's latest transfer is over."""


@dataclass(slots=True)
class Copy:
    data: object
    due: float  # when its latest transfer ends
    cost: float  # of one transfer


class Offloader:
    def __init__(self, link: Link) -> None:
        self.clock = 0.0
        self.stalled = 0.0  # time that the job has spent waiting for copies
        self.bytes = 0  # on the host
        self._link = link
        self._idle_at = {"out": 0.0, "back": 0.0}
        self._leaving: deque[Value] = deque()

    def send(self, value: Value) -> bool:
        """Give `value` a copy, unless the host is full."""
        if value.copy is None:
            if self.bytes + value.size > self._link.host.room:
                return False
            cost = value.size / self._link.host.rate
            value.copy = Copy(self._link.send(value), self._queue("out", cost), cost)
            self.bytes += value.size
            self._leaving.append(value)
        return True

    def landed(self) -> list[Value]:
        """The values whose copies have reached the host since the last call."""
        leaving, landed = self._leaving, []
        while leaving and (leaving[0].copy is None or leaving[0].copy.due <= self.clock):
            landed.append(leaving.popleft())
        return landed

    def fetch(self, value: Value) -> object:
        assert value.copy is not None
        data = self._link.receive(value.copy.data)
        value.copy.due = self._queue("back", value.copy.cost)
        return data

    def wait(self, copy: Copy) -> None:
        """Before the device's side of a copy is read, written or freed."""
        self._link.wait(copy.data)
        self._stall_until(copy.due)

    def discard(self, value: Value) -> None:
        if value.copy is not None:
            value.copy = None
            self.bytes -= value.size
            if not self.bytes:
                self._leaving.clear()

    def _queue(self, way: str, cost: float) -> float:
        self._idle_at[way] = due = max(self.clock, self._idle_at[way]) + cost
        if not self._link.host.hides:
            self._stall_until(due)
        return due

    def _stall_until(self, due: float) -> None:
        if due > self.clock:
            self.stalled += due - self.clock
            self.clock = due

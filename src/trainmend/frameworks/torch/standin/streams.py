"""CUDA's streams and events. Nothing waits, but the allocator keeps a pool for each stream."""

import itertools
import time
from typing import Any

from trainmend.frameworks.torch.standin.device import CUDA
from trainmend.frameworks.torch.standin.ledger import books

_numbers = itertools.count(1)


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.device = CUDA
        self._time = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return max(1000 * (end._time - self._time), 1e-3)

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    synchronize = wait


class Stream:
    def __init__(self, *args: Any, stream_id: int | None = None, **kwargs: Any) -> None:
        self.device, self.device_index, self.priority = CUDA, 0, 0
        self.stream_id = self.cuda_stream = next(_numbers) if stream_id is None else stream_id
        self._outer: list[Stream] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __enter__(self) -> "Stream":
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(self._outer.pop())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self, other: Any = None) -> None:
        pass

    wait_event = wait_stream = synchronize

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -5


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream:
            self.stream.__enter__()

    def __exit__(self, *_: object) -> None:
        if self.stream:
            self.stream.__exit__()


def default_stream(device: Any = None) -> Stream:
    return Stream(stream_id=0)


def current_stream(device: Any = None) -> Stream:
    return Stream(stream_id=books.ledger.stream.number)


def set_stream(stream: Stream | None) -> None:
    if stream:
        books.ledger.stream.number = stream.stream_id

"""Common GPUs."""

from typing import NamedTuple


class Card(NamedTuple):
    name: str  # as `--gpu` takes it
    title: str  # as the driver reports it
    capacity: int  # bytes that one process can take, its context included
    context: int  # bytes that a training process takes outside its allocator
    capability: tuple[int, int]
    processors: int
    measured: bool = False  # predictions have been held against this card

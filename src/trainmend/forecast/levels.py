"""The least that a job can have in use: what it asks for, with no rounding, holes or optional workspace."""

from collections.abc import Callable
from itertools import accumulate

from trainmend.memory.recording import Block, Give, Recording, Take


def least_size(block: Block) -> int:
    return min(block.fallbacks) if block.fallbacks else block.size


def levels(recording: Recording, counts: Callable[[Block], bool] = lambda block: True) -> list[int]:
    """The bytes of the blocks that count, before each event and after the last."""
    sizes = [least_size(block) if counts(block) else 0 for block in recording.blocks]
    changes = (
        sizes[event.block] if type(event) is Take else -sizes[event.block] if type(event) is Give else 0
        for event in recording.events
    )
    return list(accumulate(changes, initial=0))

"""The same job at another batch size, and the largest that fits."""

from collections.abc import Callable

from trainmend.cards import Card
from trainmend.memory.recording import Recording

Rerun = Callable[[int], Recording | None]


def at_batch(recording: Recording, batch: int) -> Recording:
    return recording


def largest_batch(recording: Recording, card: Card, rerun: Rerun | None = None) -> int | None:
    return None

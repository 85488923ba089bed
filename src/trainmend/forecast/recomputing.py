"""What `trainmend run` would make of a recorded job."""

from dataclasses import dataclass

from trainmend.cards import Card
from trainmend.memory.recording import Recording
from trainmend.memory.verdict import Relief


@dataclass(frozen=True)
class Rescue:
    peak: int  # of the whole process, its context included
    slowdown: float  # the ratio of step times
    relief: Relief  # "host" needs --offload


def with_run(recording: Recording, card: Card) -> Rescue | None:
    return None


def smallest(recording: Recording, card: Card) -> int:
    return card.capacity

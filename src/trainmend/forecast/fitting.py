"""Whether a recorded job fits a card."""

from dataclasses import dataclass

from trainmend.cards import Card
from trainmend.memory.allocator import Replay, least_limit, replay
from trainmend.memory.recording import Recording


@dataclass(frozen=True)
class Fit:
    fits: bool
    close: bool  # the call is within the model's error, on either side
    needed: int  # the least capacity of a card that it fits, the context included
    replay: Replay  # on this card; `failed_at` may be set if it does not fit


def judge(recording: Recording, card: Card) -> Fit:
    needed = least_limit(recording) + card.context
    return Fit(needed <= card.capacity, False, needed, replay(recording, card.capacity - card.context))

"""Whether a budget can be met, judged from the first step before any weight is updated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from trainmend.memory.simulation import least_limit, simulate
from trainmend.memory.trace import Event, Loaded, Ran
from trainmend.sizes import MIB

# The most replay worth waiting for, in forward passes a step. Past it, each further byte costs without bound.
PATIENCE = 12
# How an update runs: as the job wrote it; a few weights at a time; or that, with its state on the host.
Relief = Literal["none", "pieces", "host"]


@dataclass(frozen=True)
class Update:
    """The optimizer's first update, which has yet to run."""

    before: int  # bytes in use as it starts: weights, gradients, and what the job holds
    state: int  # bytes that it adds for good
    scratch: int  # bytes that it takes besides while it runs
    doubtful: int = 0  # further state that it may well add: no ground to refuse, but part of any advice
    relief: Relief = "none"


@dataclass(frozen=True)
class Refusal:
    budget: int
    smallest: int  # the least budget that would work
    state: int  # weights, gradients, optimizer state and whatever else no schedule can drop


def later_step(first: Sequence[Event], update: Update) -> list[Event]:
    """The first step as it will be once the optimizer has its state.

    What one step leaves behind (gradients, outputs) is taken to last through the next forward pass:
    many scripts clear it only then.
    """
    start = next((event.fixed for event in first if isinstance(event, Ran)), update.before)
    left_over = max(0, update.before - start)
    trace: list[Event] = []
    for event in first:
        if isinstance(event, Loaded):
            left_over = 0
        elif isinstance(event, Ran):
            event = Ran(event.need, event.fixed + update.state + left_over)
        trace.append(event)
    trace.append(Ran(update.scratch, update.before + update.state))
    return trace


def judge(
    first: Sequence[Event], update: Update, budget: int, usable: Callable[[int], int]
) -> Refusal | None:
    if simulate(later_step(first, update), usable(budget), PATIENCE):
        return None
    update = replace(update, state=update.state + update.doubtful)
    # The next run will measure a little differently, and must not be refused in its turn.
    limit = least_limit(later_step(first, update), PATIENCE / 2)
    limit += limit // 100 + 4 * MIB
    smallest = max(limit, budget + MIB)
    while (short := limit - usable(smallest)) > 0:
        smallest += short
    return Refusal(budget, smallest, update.before + update.state)

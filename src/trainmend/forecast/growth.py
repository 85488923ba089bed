"""Memory that grows at each step."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from trainmend.forecast.peak import STATE
from trainmend.memory.recording import Begin, Give, Line, Recording, Take

_Site = tuple[Line | None, str]  # a line, and an operator that it calls


class Growth(NamedTuple):
    size: int  # at each step
    line: Line | None  # that makes the most of it


def growth(recording: Recording) -> Growth | None:
    """What piles up from one update to the next, twice or more.

    Once is not enough: a job's second step holds what the first left behind, and then levels off.
    """
    updates = _alive_at_updates(recording)
    if len(updates) < 3:
        return None
    lines: Counter[Line | None] = Counter()
    for site in updates[-1][0]:
        more_bytes = [after[site] - before[site] for (before, _), (after, _) in pairwise(updates)]
        more_blocks = [after[site] - before[site] for (_, before), (_, after) in pairwise(updates)]
        piles_up = min(more_blocks) >= 0 and sum(more > 0 for more in more_blocks) >= 2
        # As by `torch.cat`. Inputs that happen to lengthen do not do so by the same amount each time.
        lengthens = len(set(more_bytes)) == 1 and not any(
            guess.what == "input" for guess in recording.guesses
        )
        if (piles_up or lengthens) and sum(more_bytes) > 0:
            lines[site[0]] += sum(more_bytes) // len(more_bytes)
    return Growth(lines.total(), lines.most_common(1)[0][0]) if lines.total() else None


def _alive_at_updates(recording: Recording) -> list[tuple[Counter[_Site], Counter[_Site]]]:
    """Bytes and blocks by site, as each update begins. Several optimizers in a row make one update."""
    updates = []
    alive: set[int] = set()
    phase = "setup"
    for event in recording.events:
        if type(event) is Take:
            alive.add(event.block)
        elif type(event) is Give:
            alive.discard(event.block)
        elif type(event) is Begin:
            if event.phase == "update" != phase:
                sizes: Counter[_Site] = Counter()
                counts: Counter[_Site] = Counter()
                for block in map(recording.blocks.__getitem__, alive):
                    if block.kind not in STATE and block.dtype:
                        sizes[block.line, block.operator] += block.size
                        counts[block.line, block.operator] += 1
                updates.append((sizes, counts))
            phase = event.phase
    return updates

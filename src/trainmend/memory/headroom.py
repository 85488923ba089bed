"""How much of a budget to leave empty, for a GPU's allocator to have holes in.

With too little, it reaches its cap several times a step, and each time hands its cache back to the
driver and maps it again. That can cost far more than replaying a few more operators would.
"""

from trainmend.memory.scheduler import Tally

_NEGLIGIBLE = 0.02  # of a pass's time
_MOST_WIDENINGS = 4


class Headroom:
    """Widens a little at a time, for as long as that makes a pass cheaper."""

    def __init__(self) -> None:
        self.size = 0
        self._widenings_left = _MOST_WIDENINGS
        self._before: tuple[int, float] | None = None  # the size and the cost, ahead of the latest widening

    def is_short(self, tally: Tally) -> bool:
        return bool(self._widenings_left and tally.dropped) and tally.remapping > _NEGLIGIBLE * tally.work > 0

    def review(self, tally: Tally, usable: int) -> bool:
        """True if it has widened, and the next pass must show whether that pays."""
        cost = (tally.remapping + tally.replay_work + tally.stalled) / (tally.work or 1.0)
        before, self._before = self._before, None
        if before and cost > before[1]:
            self.size, self._widenings_left = before[0], 0
        elif self.is_short(tally):
            self._before = self.size, cost
            self._widenings_left -= 1
            # Near the smallest budget little is kept, and each byte less costs many replays.
            self.size += max(0, min(usable // 10, (tally.saved - tally.dropped) // 3))
        return self._before is not None

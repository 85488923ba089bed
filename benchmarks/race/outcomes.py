"""What was measured. Sizes are in bytes, counted as `trainmend run --memory` counts them."""

import statistics
from dataclasses import dataclass, field

from race.contenders import Contender


@dataclass(frozen=True)
class Baseline:
    """What the plain run's peak is made of."""

    peak: int
    uncounted: int  # the interpreter and its libraries, for a job on the CPU
    fixed: int  # weights, gradients and optimizer state, and a GPU's context
    activations: int


@dataclass
class Outcome:
    job: str
    baseline: Baseline | None
    contender: Contender
    failure: str = ""
    peak: int = 0
    seconds: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)  # to the plain run's step in the same round
    first_step: float = 0.0
    identical: bool | None = None
    side_by_side: bool = True

    @property
    def ratio(self):
        return statistics.median(self.ratios)

    @property
    def over_budget(self):
        return self.contender.budget is not None and self.peak > self.contender.budget

    def breaks_a_promise(self, exact):
        """Only trainmend has made any. Without `exact`, the kernels themselves may not repeat."""
        if self.contender.method == "plain":
            return bool(self.failure)
        differs = exact and self.identical is False
        return self.contender.ours and (bool(self.failure) or self.over_budget or differs)

"""Chooses among the ways in which the job's optimizers can run, and keeps the choice in force."""

import contextlib
from typing import get_args

import torch
from torch.optim.optimizer import Optimizer

from trainmend.frameworks.torch.optimizers import first_updates
from trainmend.frameworks.torch.updates import thinned
from trainmend.memory.budget import Budget, Listener
from trainmend.memory.verdict import Relief, Update

_MILDEST_FIRST = get_args(Relief)
_MOST_PER_WEIGHT = 8  # bytes of gradients, state and temporaries for each byte of weights


class Reliever:
    def __init__(self, offload: bool, listener: Listener) -> None:
        self._offload = offload
        self._listener = listener
        self._relief: Relief = "none"
        self._in_force = contextlib.ExitStack()

    def is_ample(self, budget: Budget, level: int, weights: int) -> bool:
        """Whether any optimizer of so many bytes of weights fits above `level`. It spares a rehearsal."""
        return level + _MOST_PER_WEIGHT * weights < budget.usable

    def ways(self, device: torch.device, before: int) -> list[Update]:
        may_move = self._offload or device.type == "cpu"  # the copies have yet to be tried on a GPU
        return [way for way in first_updates(device, before) if may_move or way.relief != "host"]

    def meet(self, optimizer: Optimizer, device: torch.device, budget: Budget) -> None:
        """An optimizer is about to take its first step, after the budget was judged without it."""
        level = budget.meter.used()
        weights = sum(
            weight.numel() * weight.element_size()
            for group in optimizer.param_groups
            for weight in group["params"]
        )
        if not self.is_ample(budget, level, weights):
            ways = self.ways(device, level)
            fitting = (way for way in ways if level + way.state + way.scratch <= budget.usable)
            self.apply(device, next(fitting, ways[-1]).relief)

    def apply(self, device: torch.device, relief: Relief) -> None:
        if _MILDEST_FIRST.index(relief) > _MILDEST_FIRST.index(self._relief):
            self.close()
            self._in_force.enter_context(thinned(device, relief, self._listener.relief_lost))
            self._relief = relief
            self._listener.relieved(relief)

    def close(self) -> None:
        self._relief = "none"
        self._in_force.close()

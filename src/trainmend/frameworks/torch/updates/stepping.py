"""Carrying out a plan: the optimizer's own `step`, on one piece after another."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

from trainmend.frameworks.torch.updates.pieces import Part, Plan, is_array, is_on, is_ordinary
from trainmend.frameworks.torch.updates.stock import State, step_double
from trainmend.frameworks.torch.updates.store import Store

# The arrays of a piece's state, by part and name: where each lives, and what gives the tensors to work on.
_Fetched = tuple[dict[tuple[int, str], Tensor], Callable[[], list[Tensor]]]


class Stepping:
    """One update of one parameter group."""

    def __init__(self, optimizer: Optimizer, plan: Plan, store: Store) -> None:
        self.begun = False  # whether any weight or state may have changed
        self._optimizer = optimizer
        self._plan = plan
        self._store = store
        self._growing: dict[Tensor, State] = {}  # new state of a weight, until its last slice is in

    def run(self) -> None:
        pieces = self._plan.pieces
        fetched = [self._fetch(piece) for piece in pieces[:1]]
        try:
            for index, piece in enumerate(pieces):
                fetched += [self._fetch(following) for following in pieces[index + 1 : index + 2]]
                self._step(piece, *fetched.pop(0))
        finally:
            self._store.settle()

    def _state(self, part: Part) -> State:
        return self._optimizer.state.get(part.weight, {})  # type: ignore[no-any-return]

    def _fetch(self, piece: list[Part]) -> _Fetched:
        homes = {
            (index, name): part.of(value)
            for index, part in enumerate(piece)
            if part.weight.device == self._store.device
            for name, value in self._state(part).items()
            if is_array(value) and (part.span or (is_ordinary(value) and self._store.holds(value)))
        }
        return homes, self._store.fetch(list(homes.values()))

    def _step(
        self, piece: list[Part], homes: dict[tuple[int, str], Tensor], arrived: Callable[[], list[Tensor]]
    ) -> None:
        working = dict(zip(homes, arrived(), strict=True))
        weights = [_as_weight(part) for part in piece]
        given = {
            weight: {
                name: working[index, name] if (index, name) in working else _counter(part, value)
                for name, value in self._state(part).items()
            }
            for index, (part, weight) in enumerate(zip(piece, weights, strict=True))
            if part.weight in self._optimizer.state
        }
        self.begun = True
        results = step_double(self._optimizer, [{**self._plan.options, "params": weights}], given)
        writes: list[tuple[Tensor, Tensor]] = []
        for index, (part, weight) in enumerate(zip(piece, weights, strict=True)):
            if weight not in results:
                continue
            state = self._growing.setdefault(part.weight, {})
            for name, value in results[weight].items():
                if (index, name) in homes:
                    writes.append((homes[index, name], value))
                elif is_array(value):
                    if name not in state:
                        state[name] = self._home(part, value)
                    if state[name] is not value:
                        writes.append((part.of(state[name]), value))
                else:
                    state[name] = value
            if part.is_last:
                self._optimizer.state[part.weight].update(self._growing.pop(part.weight))
        self._store.put(writes)

    def _home(self, part: Part, value: Tensor) -> Tensor:
        """Where an array that has just been made is to live."""
        if part.span:
            home = self._store.home_for(part.weight.detach())
            return torch.empty_like(part.weight) if home is None else home
        is_new = not any(value is old for old in self._state(part).values())
        home = self._store.home_for(value) if is_new and is_on(part.weight, self._store.device) else None
        return value if home is None else home


def _as_weight(part: Part) -> Tensor:
    if not part.span or part.weight.grad is None:
        return part.weight
    weight = part.of(part.weight).detach()
    weight.grad = part.of(part.weight.grad)
    return weight


def _counter(part: Part, value: Any) -> Any:
    """Every slice starts from the same count of steps, and only the last one advances the real count."""
    return value.clone() if isinstance(value, Tensor) and not part.is_last else value

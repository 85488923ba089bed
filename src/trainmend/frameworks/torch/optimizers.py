"""What the first optimizer update will take, under each relief that the job's optimizers can be given."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

from trainmend.frameworks.torch.updates.pieces import Part, Plan, is_on
from trainmend.frameworks.torch.updates.rehearsal import rehearse
from trainmend.frameworks.torch.updates.stock import Group, groups_of, live_optimizers, stock_class
from trainmend.frameworks.torch.updates.store import Store
from trainmend.frameworks.torch.updates.thinning import plan_for, store_for
from trainmend.memory.verdict import Relief, Update


@dataclass
class _Due:
    """One parameter group, and what its plain update takes."""

    optimizer: Optimizer
    group: Group
    added: list[int] = field(default_factory=list)  # the bytes of each array of state that it will add
    scratch: int = 0
    known: bool = True  # or guessed


def first_updates(device: torch.device, before: int) -> list[Update]:
    """The ways in which the coming update of the weights on `device` can run, mildest first."""
    due = _groups_due(device)
    ways = [_add_up(due, before, "none", None)]
    pieces = _add_up(due, before, "pieces", store_for(device, "pieces"))
    if pieces.scratch + pieces.doubtful < ways[0].scratch + ways[0].doubtful:
        ways.append(pieces)
    store = store_for(device, "host")
    moving = [
        size
        for each in due
        if plan_for(each.optimizer, each.group, store)
        for size in (*_movable(each, store), *filter(store.is_worth_it, each.added))
    ]
    if moving and store.has_room(moving):
        ways.append(_add_up(due, before, "host", store))
    return ways


def _groups_due(device: torch.device) -> list[_Due]:
    counted: set[Tensor] = set()
    due = []
    # A wrapper may share its groups with the stock optimizer that does the work.
    for optimizer in sorted(live_optimizers(), key=lambda optimizer: not stock_class(optimizer)):
        for group in groups_of(optimizer):
            weights = [
                weight
                for weight in group["params"]
                if weight.grad is not None
                and weight.device == device
                and _has_own_bytes(weight)
                and weight not in counted
            ]
            counted.update(weights)
            if weights:
                due.append(_measure(optimizer, group, weights))
    return due


def _has_own_bytes(weight: Tensor) -> bool:
    return weight.layout is torch.strided and type(weight).__torch_dispatch__ is Tensor.__torch_dispatch__


def _measure(optimizer: Optimizer, group: Group, weights: list[Tensor]) -> _Due:
    states = getattr(optimizer, "state", {})
    due = _Due(optimizer, group)
    fresh = [weight for weight in weights if not states.get(weight)]
    if whole := rehearse(optimizer, group, [Part(weight) for weight in weights]):
        due.scratch = whole.scratch
        new = (
            whole
            if len(fresh) == len(weights)
            else rehearse(optimizer, group, [Part(weight) for weight in fresh])
        )
        due.added = new.arrays if new else []
    else:  # most keep two moments, as Adam does, and work on a weight or two at a time
        due.known = False
        due.added = 2 * [weight.nbytes for weight in fresh]
        due.scratch = 2 * max(weight.nbytes for weight in weights)
    return due


def _add_up(due: list[_Due], before: int, relief: Relief, store: Store | None) -> Update:
    state = scratch = doubtful = doubtful_scratch = 0
    for each in due:
        added, working = sum(each.added), each.scratch
        if store and (plan := plan_for(each.optimizer, each.group, store)):
            working = _largest_piece(each, plan, store)
            if store.away:
                added = sum(size for size in each.added if not store.is_worth_it(size))
                state -= sum(_movable(each, store))
        if each.known:
            state, scratch = state + added, max(scratch, working)
        else:
            doubtful, doubtful_scratch = doubtful + added, max(doubtful_scratch, working)
    return Update(before, state, scratch, doubtful + doubtful_scratch, relief)


def _movable(due: _Due, store: Store) -> list[int]:
    """The bytes of each array of state that is on the device already, and would leave it."""
    states = [
        due.optimizer.state.get(weight, {}) for weight in due.group["params"] if is_on(weight, store.device)
    ]
    return [value.nbytes for state in states for value in state.values() if store.can_take(value)]


def _largest_piece(due: _Due, plan: Plan, store: Store) -> int:
    """The most that any one piece takes on the device, besides the state that stays there."""
    most = 0
    for piece in {tuple(map(_shape, piece)): piece for piece in plan.pieces}.values():
        rehearsed = rehearse(due.optimizer, plan.options, piece) if due.known else None
        guess = 2 * sum(part.nbytes for part in piece)
        state, scratch = (sum(rehearsed.arrays), rehearsed.scratch) if rehearsed else (guess, guess)
        # A slice's first state is made apart, and then copied into that of the whole weight.
        travels = store.away or (due.added and any(part.span for part in piece))
        most = max(most, scratch + (store.in_transit * state if travels else 0))
    return most


def _shape(part: Part) -> object:
    return part.weight.dtype, part.nbytes if part.span else part.weight.shape

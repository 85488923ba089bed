"""One job's training on one device: joins the tape, the scheduler and the budget."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from trainmend.frameworks.torch import convolutions
from trainmend.frameworks.torch.calls import Call
from trainmend.frameworks.torch.footprint import Footprint, Footprints
from trainmend.frameworks.torch.keeper import Keeper
from trainmend.frameworks.torch.operators import Traits, tensors_in
from trainmend.frameworks.torch.optimizers import first_update
from trainmend.frameworks.torch.settings import Draw
from trainmend.frameworks.torch.storages import is_dense, is_weight
from trainmend.memory.budget import Budget
from trainmend.memory.trace import Ran

_AUDITED_PASSES = 2
_TRACED_PASSES = 3  # with gradient accumulation the first update may be far off, and later passes repeat
_LONGEST_TRACE = 500_000  # events; more would themselves weigh on the budget


@dataclass(slots=True)
class Step:
    """An operator that is about to run."""

    kernel: Callable[..., Any]
    traits: Traits
    inputs: list[Tensor]
    footprint: Footprint
    call: Call | None
    draw: Draw | None
    fixed: int
    cornered: bool


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class Session:
    def __init__(self, device: torch.device, budget: Budget) -> None:
        self.device = device
        self.budget = budget
        self.keeper = Keeper(device, budget)
        self._footprints = Footprints(device)
        self._weights: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self._passes = 0
        self._in_pass = False

    @property
    def idle(self) -> bool:
        """No graph is alive and there is nothing to learn, so operators need no attention."""
        return not (self.keeper.count or self._in_pass or (self._passes and not self.budget.judged))

    def before(
        self, func: OpOverload, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Step | None:
        keeper, backward = self.keeper, in_backward()
        inputs = tensors_in((args, list(kwargs.values())) if kwargs else args)
        written = [tensor.untyped_storage() for tensor in traits.written(args, kwargs) if is_dense(tensor)]
        self._in_pass |= backward
        if not backward:
            self.catch_up(
                updating=not self.budget.judged and any(storage in self._weights for storage in written)
            )
        if not all(map(is_dense, inputs)):
            keeper.before_write(written)
            return None
        if not self.budget.judged:
            self._weights.update(tensor.untyped_storage() for tensor in inputs if is_weight(tensor))

        kernel: Callable[..., Any] = func
        frees = 0
        if convolutions.worth_splitting(func, args):
            frees = args[1].nbytes if convolutions.owns_image() and keeper.give_up(args[1]) else 0
            kernel = functools.partial(convolutions.weights_first, free_image=bool(frees))
        footprint = self._footprints.expect(func, traits, args, kwargs, inputs, frees)
        cornered = not keeper.scheduler.make_room(footprint.need)
        draw = Draw(traits.argument("generator", args, kwargs), self.device) if traits.random else None
        call = None
        if keeper.count and not backward and _in_forward():
            call = keeper.tape.freeze(func, traits, args, kwargs, inputs, draw)
        keeper.before_write(written)
        fixed = keeper.fixed_bytes() if keeper.recorder else 0
        return Step(kernel, traits, inputs, footprint, call, draw, fixed, cornered)

    def after(self, step: Step, args: Sequence[Any], result: Any, scratch: int) -> None:
        footprint, keeper = step.footprint, self.keeper
        if not footprint.measured:
            self._footprints.learn(footprint, step.traits, args, step.inputs, result, scratch)
        if keeper.recorder and (footprint.large or step.call):
            keeper.recorder.events.append(Ran(footprint.need, step.fixed))
        if step.cornered:
            self.budget.reached(self.budget.meter.used() + scratch)
        if call := step.call:
            call.cost, call.need = footprint.cost, footprint.need
            self.budget.forward_work += call.cost
            keeper.record(call, step.inputs, result)

    def close_pass(self) -> None:
        if self._in_pass:
            self._in_pass = False
            self._passes += 1
            self.keeper.tape.auditing = self._passes < _AUDITED_PASSES
            self.budget.finish_pass(self.keeper.finish_pass())

    def catch_up(self, updating: bool = False) -> None:
        """Outside backward: close the pass that has ended, and judge the budget before any weight changes."""
        keeper, budget = self.keeper, self.budget
        self.close_pass()
        if keeper.recorder and self._passes and (updating or self._passes >= _TRACED_PASSES):
            update = first_update(self.device, keeper.fixed_bytes() + keeper.bytes_to_copy())
            budget.judge(keeper.recorder.events, update)
            keeper.recorder = None
        elif keeper.recorder and len(keeper.recorder.events) > _LONGEST_TRACE:
            budget.accept()
            keeper.recorder = None
        if keeper.orphaned:
            keeper.forget_unwanted()

    def graph_gone(self) -> None:
        self.keeper.tape.clear()
        if not self._passes and not self._in_pass:  # a forward pass that was not for training
            self.keeper.restart_trace()


def _in_forward() -> bool:
    """Whether this operator may be part of a graph, rather than of validation or an update."""
    if torch.is_grad_enabled():
        return True
    # Only a custom autograd function turns forward-mode gradients off too. Compiled code is one,
    # but it reuses its buffers without calling any operator.
    custom = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return custom and "torch._inductor.compile_fx" not in sys.modules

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

from trainmend.frameworks.torch import convolutions, masks, normalising
from trainmend.frameworks.torch.calls import Call, Shortcut
from trainmend.frameworks.torch.footprint import Footprint, Footprints
from trainmend.frameworks.torch.keeper import Keeper
from trainmend.frameworks.torch.operators import Traits, tensors_in
from trainmend.frameworks.torch.phases import in_autograd_function, in_backward
from trainmend.frameworks.torch.relief import Reliever
from trainmend.frameworks.torch.settings import Draw
from trainmend.frameworks.torch.storages import is_dense, is_weight
from trainmend.memory.budget import Budget
from trainmend.memory.offload import Link
from trainmend.memory.scheduler import Tally
from trainmend.memory.trace import Ran
from trainmend.memory.verdict import later_step

_AUDITED_PASSES = 2
_TRACED_PASSES = 3  # with gradient accumulation the first update may be far off, and later passes repeat
_LONGEST_TRACE = 500_000  # events; more would themselves weigh on the budget
_WATCHING = 200e-6  # seconds of Python for an operator, and for the tensors that it saves
_REPLAY_OVERHEAD = {"cpu": 50e-6, "cuda": 10e-6}  # seconds; a GPU works on through most of our Python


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
    timed: bool
    scratch: int = 0
    seconds: float = 0.0


class Session:
    def __init__(self, device: torch.device, budget: Budget, link: Link | None, reliever: Reliever) -> None:
        self.device = device
        self.budget = budget
        self.keeper = Keeper(device, budget, link)
        self.unaided = 0  # the most that a pass would have taken without us, since this was last reset
        self._reliever = reliever
        self._host = link.host if link else None
        self._footprints = Footprints(device)
        self._normalisers = normalising.Normalisers(self.keeper.scheduler.make_room)
        self._weights: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self._overhead = _REPLAY_OVERHEAD[device.type]
        self._passes = 0
        self._in_pass = False
        self._pressed = True  # the last pass had to drop something, or there has been none
        self._spared = 0  # by splitting a convolution

    @property
    def idle(self) -> bool:
        """No graph is alive and there is nothing to learn, so operators need no attention."""
        return not (self.keeper.count or self._in_pass or (self._passes and not self.budget.judged))

    @property
    def may_replay(self) -> bool:
        """Whether this pass has dropped something, or its backward half may well have to."""
        return 2 * self.budget.high > self.budget.usable or self.keeper.scheduler.has_dropped()

    def before(
        self, func: OpOverload, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Step | None:
        keeper, judged, backward = self.keeper, self.budget.judged, in_backward()
        inputs = tensors_in((args, list(kwargs.values())) if kwargs else args)
        written = traits.storages_written(args, kwargs) if traits.writes else []
        if backward:
            self._in_pass = True
        elif self._in_pass or keeper.orphaned or keeper.advisor.recorder:
            self.catch_up(updating=not judged and any(storage in self._weights for storage in written))
        if not all(map(is_dense, inputs)):
            keeper.before_write(written)
            return None
        if not judged:
            self._weights.update(tensor.untyped_storage() for tensor in inputs if is_weight(tensor))

        kernel: Callable[..., Any] = func._op
        frees = 0
        if backward and convolutions.worth_splitting(func, args):
            frees = args[1].nbytes if convolutions.owns_image() and keeper.give_up(args[1]) else 0
            kernel = functools.partial(convolutions.weights_first, free_image=bool(frees))
            self._spared = max(self._spared, 2 * args[1].nbytes)
        footprint = self._footprints.expect(func, traits, args, kwargs, inputs, frees)
        cornered = not keeper.scheduler.make_room(footprint.need)
        draw = Draw(traits.argument("generator", args, kwargs), self.device) if traits.random else None
        call = None
        if keeper.count and not backward and (traits.region or _in_forward()):
            call = keeper.tape.freeze(func, traits, args, kwargs, inputs, draw)
        if written:
            keeper.before_write(written)
        tracing = keeper.advisor.recorder is not None
        fixed = keeper.fixed_bytes(roughly=True) if tracing and (footprint.large or call) else 0
        timed = tracing and footprint.wants_timing
        return Step(kernel, traits, inputs, footprint, call, draw, fixed, cornered, timed)

    def after(self, step: Step, args: Sequence[Any], result: Any) -> None:
        footprint, keeper = step.footprint, self.keeper
        if not footprint.measured:
            self._footprints.learn(footprint, step.traits, args, step.inputs, result, step.scratch)
        if step.timed:
            footprint.timed(step.seconds)
        cost = footprint.cost + self._overhead
        keeper.scheduler.ran(footprint.cost)
        if (recorder := keeper.advisor.recorder) and (footprint.large or step.call):
            recorder.events.append(Ran(footprint.need, step.fixed, footprint.cost))
        if step.cornered:
            self.budget.reached(self.budget.meter.used() + step.scratch)
        if call := step.call:
            call.cost, call.need = cost, footprint.need
            self.budget.forward_work += cost
            if self._pressed and (shortcut := self._shortcut(step, args, result)):
                call.take(shortcut)
            keeper.record(call, step.inputs, result)

    def close_pass(self) -> None:
        if self._in_pass:
            keeper, budget = self.keeper, self.budget
            self._in_pass = False
            self._passes += 1
            keeper.tape.auditing = self._passes < _AUDITED_PASSES
            tally = keeper.finish_pass()
            hidden = tally.work if self.device.type == "cuda" else 0.0  # a GPU works while Python does
            tally.watching = max(0.0, tally.operators * _WATCHING - hidden)
            tally.remapping = budget.meter.remapping()
            self.unaided = max(self.unaided, budget.high + tally.dropped + self._spared)
            self._spared, self._pressed = 0, bool(tally.dropped) or self._passes == 1
            keeper.advisor.passed()
            if budget.judged:
                self._review(tally)
            budget.finish_pass(tally)
            budget.start_pass()

    def catch_up(self, updating: bool = False) -> None:
        """Outside backward: close the pass that has ended, and judge the budget before any weight changes."""
        keeper, budget = self.keeper, self.budget
        self.close_pass()
        if recorder := keeper.advisor.recorder:
            if not budget.judged and self._passes and (updating or self._passes >= _TRACED_PASSES):
                self._judge()
            elif len(recorder.events) > _LONGEST_TRACE:
                keeper.advisor.recorder = None
                if not budget.judged:
                    budget.accept()
        if keeper.orphaned:
            keeper.forget_unwanted()

    def graph_gone(self) -> None:
        self.keeper.tape.clear()
        self.keeper.scheduler.drop_unsaved()
        self.keeper.lull.end()
        if not self._in_pass and (self.budget.judged or not self._passes):
            self.keeper.advisor.restart()

    def let_go(self) -> None:
        """Operators are about to go unseen."""
        self.keeper.give_all_back()
        self.keeper.tape.clear()

    def _shortcut(self, step: Step, args: Sequence[Any], result: Any) -> Shortcut | None:
        if step.traits.name in normalising.NAMES:
            return self._normalisers.shortcut_to(step.kernel, args, result)
        return masks.shortcut_to(args[0]) if step.traits.name == "bernoulli_" else None

    def _review(self, tally: Tally) -> None:
        budget, advisor = self.budget, self.keeper.advisor
        # Another limit needs another plan, so the headroom changes only after a pass that was recorded.
        headroom = budget.headroom
        unsettled = headroom.review(tally, budget.usable) if advisor.recorder else headroom.is_short(tally)
        advisor.review(tally, budget.usable)
        if unsettled and not advisor.recorder:
            advisor.record()

    def _judge(self) -> None:
        keeper, budget, advisor = self.keeper, self.budget, self.keeper.advisor
        assert advisor.recorder is not None
        if self._reliever.is_ample(budget, self.unaided, sum(each.nbytes() for each in self._weights)):
            advisor.recorder = None
            budget.accept()
            return
        trace = advisor.recorder.events
        updates = self._reliever.ways(self.device, keeper.fixed_bytes() + keeper.bytes_to_copy())
        update = budget.judge(trace, updates, self._host)
        if budget.refusal:
            advisor.recorder = None
            return
        advisor.plan(later_step(trace, update), budget.usable)
        advisor.record()  # the first pass's timings include setting each kernel up
        self._reliever.apply(self.device, update.relief)


def _in_forward() -> bool:
    """Whether this operator may be part of a graph, rather than of validation or an update."""
    if torch.is_grad_enabled():
        return True
    # Compiled code is an autograd function too, but it reuses its buffers without calling any operator.
    return in_autograd_function() and "torch._inductor.compile_fx" not in sys.modules

"""Lets the engine sleep while the job fits anyway, and wakes it for a call that may not."""

import time
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.nn import Module

from trainmend.frameworks.torch.engine import Engine, Unsupported
from trainmend.frameworks.torch.inputs import Model, shapes_in, sharder_of
from trainmend.frameworks.torch.modes import Switch
from trainmend.frameworks.torch.operators import any_requires_grad, tensors_in
from trainmend.frameworks.torch.phases import is_fake
from trainmend.frameworks.torch.routine import Routine
from trainmend.frameworks.torch.session import Session
from trainmend.memory.envelope import Envelope

_C: Any = torch._C
_CHECKS_SHARE = 0.001  # of the job's time, for reading the meter and the models while asleep
# How many times over a pass must fit, to let malloc hoard, and to let its graph change unwatched.
_ROOM_TO_HOARD, _ROOM_TO_CHANGE = 4, 2


class Watch:
    def __init__(self, engine: Engine, switch: Switch) -> None:
        self._engine = engine
        self._switch = switch
        self._envelope = Envelope()
        self.routine = Routine()
        self._models: dict[int, Model] = {}
        self._callers: dict[int, Hashable] = {}  # in this pass
        self._ended = True
        self._watched = False
        self._session: Session | None = None  # as the pass began,
        self._base = 0  # and the memory in use on its device
        self._room = 0
        self._caution = 1
        self._next_check = 0.0

    def calling(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The job is calling one of its outermost modules, with gradients on."""
        if _C._get_tracing_state() or (_C._len_torch_dispatch_stack() > self._switch.on and is_fake()):
            return
        weightless = id(module) not in self._models and next(module.parameters(), None) is None
        if weightless and not any_requires_grad(tensors_in((args, list(kwargs.values())))):
            return  # a data transform or a metric
        if self._ended:
            self._start_pass(module)
        # A loss is often built anew at each step, so it is known by its class.
        caller = type(module).__name__ if weightless else self._callers.get(id(module)) or self._meet(module)
        shapes = shapes_in(args) + shapes_in(kwargs.values()) if kwargs else shapes_in(args)
        expected = self._envelope.expect(caller, shapes) * self._caution
        if expected > self._room:
            if not self._watched:
                self._wake()
        elif self._envelope.calls == 1:
            self._sleep(expected)
        if self._switch.on or expected > self._room or (weightless and module._modules):
            self.routine.forget()  # the last: nothing tells us when its id is free for another
        else:
            self.routine.learn(module, caller, shapes, [] if weightless else self._models[id(module)].frozen)

    def pass_ended(self) -> None:
        self._ended = True
        self.routine.made.clear()

    def expect_change(self, changing: bool) -> None:
        """While `--fast` tries other graphs, only a job with room to spare may go unwatched."""
        if not changing and self._caution > 1:
            self.distrust()
        if changing:
            self.routine.forget()
        self._caution = _ROOM_TO_CHANGE if changing else 1

    def distrust(self) -> None:
        """Something has changed that the inputs do not show."""
        self._envelope.forget()
        self.routine.forget()
        self._watched = False
        self._next_check = 0.0

    def _start_pass(self, module: Module) -> None:
        session, watched = self._engine.session, self._watched
        if session and watched and session.unaided:
            base = self._base if session is self._session else session.budget.base
            self._envelope.learn(session.unaided - base)
        self._envelope.start_pass()
        self._callers.clear()
        self._ended = self._watched = False
        self._session = session
        for call in self.routine.made:  # the pass began as usual
            self._envelope.expect(call.caller, call.shapes)
        if session is None:
            self._room = 0
        elif self._switch.on or (time.perf_counter() > self._next_check and not self.routine.made):
            start, budget = time.perf_counter(), session.budget
            if not self._switch.on:
                budget.start_pass()
                if budget.check_peak():
                    self._envelope.forget()
            if model := self._models.get(id(module)):
                model.reread(module)
            self._base = budget.meter.used()
            self._room = budget.usable - self._base if budget.judged else 0
            session.unaided = 0
            self._next_check = start + (time.perf_counter() - start) / _CHECKS_SHARE
            self.routine.forget(until=self._next_check)
        elif not self.routine.until:
            self.routine.forget(until=self._next_check)

    def _meet(self, module: Module) -> Hashable:
        key = id(module)
        if key not in self._models:
            if sharder := sharder_of(module):
                raise Unsupported(f"{sharder} manages this job's memory itself")
            self._models[key] = Model(module)
            weakref.finalize(module, self._part, key).atexit = False
        self._callers[key] = caller = self._models[key].condition(module)
        return caller

    def _part(self, key: int) -> None:
        self._callers.pop(key, None)
        self.routine.forget()
        self._models.pop(key).close()

    def _wake(self) -> None:
        if not self._switch.on and self._switch.is_free():
            if session := self._engine.session:
                session.budget.brace()
            self._switch.turn(True)
        self._watched = self._switch.on

    def _sleep(self, expected: float) -> None:
        session = self._engine.session
        # If an earlier graph is waiting with tensors dropped, there is no room to restore them.
        if (
            session
            and self._switch.on
            and self._switch.is_free()
            and not session.keeper.scheduler.has_dropped()
        ):
            self._engine.guarded(session.let_go)
            if _ROOM_TO_HOARD * expected < self._room:
                session.budget.meter.economise(False)
            self._switch.turn(False)

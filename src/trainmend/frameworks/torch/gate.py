"""Stands around the job's module calls, backward passes and updates. It is all that a job which fits pays."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import TYPE_CHECKING, Any

from torch import is_grad_enabled
from torch.autograd.grad_mode import set_multithreading_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.optim.optimizer import Optimizer

from trainmend.frameworks.torch.engine import Engine
from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.modes import Switch
from trainmend.frameworks.torch.patching import compiler_is_watching, hide_from_compiler
from trainmend.frameworks.torch.phases import in_backward
from trainmend.frameworks.torch.watch import Watch

if TYPE_CHECKING:
    from trainmend.frameworks.torch.fast import Fast

_Function = Callable[..., Any]


class Gate:
    def __init__(self, engine: Engine, switch: Switch, fast: "Fast | None") -> None:
        self._engine = engine
        self._switch = switch
        self._fast = fast
        self._watch = Watch(engine, switch)
        self._routine = self._watch.routine
        self._thread: int | None = get_ident()
        self._inside = False  # a module's call, or a backward pass
        self._updating = False
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._latest_optimizer: Callable[[], Optimizer | None] = lambda: None
        hide_from_compiler(
            self._enter, self._resume, self._backward_ended, self.before_update, self.after_update
        )
        hide_from_compiler(compiler_is_watching, self._thread_for_backward)

    def close(self) -> None:
        self._thread = None  # someone may have kept a reference to our wrappers

    def around_modules(self, real: _Function) -> _Function:
        @functools.wraps(real)
        def call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return real(module, *args, **kwargs)
            try:
                if self._inside or get_ident() != self._thread:
                    if self._fast and get_ident() == self._thread and not compiler_is_watching():
                        return self._fast.call(module, real, args, kwargs, False)
                    return real(module, *args, **kwargs)
                paused = False
                self._inside = True
                try:
                    paused = self._enter(module, args, kwargs)
                    if self._fast and not compiler_is_watching():
                        return self._fast.call(module, real, args, kwargs, True)
                    return real(module, *args, **kwargs)
                finally:
                    self._inside = False
                    if paused:
                        self._resume()
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise

        hide_from_compiler(call_module, with_callees=False)
        return call_module

    def around_backward(self, real: _Function) -> _Function:
        @functools.wraps(real)
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            try:
                if self._inside or get_ident() != self._thread:
                    return real(*args, **kwargs)
                self._inside = True
                try:
                    if self._switch.on:
                        with self._thread_for_backward():
                            result = real(*args, **kwargs)
                    else:
                        result = real(*args, **kwargs)
                finally:
                    self._inside = False
                self._backward_ended(retained=len(args) > 2 and bool(args[2]))
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise
            return result

        hide_from_compiler(run_backward, with_callees=False)
        return run_backward

    def before_update(self, optimizer: Optimizer, *_: object) -> None:
        if not is_dynamo_compiling() and get_ident() == self._thread and not in_backward():
            self._updating = True
            if self._routine.until and self._latest_optimizer() is optimizer:
                return
            self._latest_optimizer = weakref.ref(optimizer)
            if optimizer not in self._optimizers:
                self._optimizers.add(optimizer)
                if self._engine.meet(optimizer):
                    self._watch.distrust()
            self._engine.catch_up(updating=True)

    def after_update(self, *_: object) -> None:
        if not is_dynamo_compiling() and get_ident() == self._thread and not in_backward():
            self._updating = False
            self._watch.pass_ended()

    def _enter(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """True if the engine is paused for this one call."""
        engine, switch = self._engine, self._switch
        if not engine.active:
            if switch.on and switch.is_free():
                switch.turn(False)
        elif is_grad_enabled():
            try:
                if not self._routine.knows(module, args, kwargs):
                    self._watch.calling(module, args, kwargs)
            except Exception as error:
                engine.survive(error)
        elif switch.on and engine.session and engine.session.idle and switch.is_free():  # validation
            switch.turn(False)
            return True
        return False

    def _resume(self) -> None:
        self._switch.turn(True)

    def _thread_for_backward(self) -> contextlib.AbstractContextManager[object]:
        """cuDNN's choice of kernels is kept by thread: in autograd's own, a replay might get another."""
        session = self._engine.session
        if session and session.device.type == "cuda" and session.may_replay:
            return set_multithreading_enabled(False)
        return contextlib.nullcontext()

    def _backward_ended(self, retained: bool) -> None:
        if self._switch.on:  # a closure has left its optimizer no other moment before the update
            self._engine.catch_up(updating=self._updating)
        if not retained:
            self._watch.pass_ended()
        if self._fast:
            self._tune(self._fast)

    def _tune(self, fast: "Fast") -> None:
        if not fast.settled and self._engine.session:
            self._engine.session.keeper.advisor.expect_change()
        fast.pass_ended()
        self._watch.expect_change(not fast.settled)

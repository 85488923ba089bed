"""Follows a script through its phases, and stops it once it has shown all that it will."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from trainmend.frameworks.torch.standin.batches import Batches, tensors_within
from trainmend.frameworks.torch.standin.device import CARD
from trainmend.frameworks.torch.standin.labels import Labels
from trainmend.frameworks.torch.standin.ledger import Ledger

T = TypeVar("T")
_C: Any = torch._C
# The second step is the first to begin with optimizer state, and the third shows how the cache settles.
_STEPS, _STEPS_IF_LONG = 3, 2
_LONG = 30_000  # operators
_SHORT = 8_000  # so far, a script is let go on in the hope that it validates
_MOST_PASSES = 12
_PASSES_AN_UPDATE = 4  # before the optimizer is stepped for the script
_LONGEST_WITHOUT_BACKWARD = 60_000
_OF_SEQUENCES = (torch.nn.RNNBase, torch.nn.MultiheadAttention)


class Progress:
    def __init__(self, ledger: Ledger, stop: Callable[[], NoReturn]) -> None:
        self.ledger = ledger
        self.labels = Labels(ledger)
        self.batches = Batches(ledger)
        self.optimizers: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()  # updates
        self.calls = self.passes = 0  # of models on the card, and of backward
        self.stopped = False
        self.has_weights = False  # in a module
        self.validating = False  # a loader that the script does not train on is in use
        self._stop = stop
        self._coverage = ledger.recording.coverage
        self._backward_depth = self._passes_since_update = self._passes_on_the_host = 0
        self._last_backward = self._calls_at_backward = 0  # operators and calls, by then
        self._passes_at_validation: int | None = None
        self._trained: weakref.WeakSet[Module] = weakref.WeakSet()
        self._autocast: torch.autocast | None = None
        self._calls_no_module = False
        ledger.on_training = self._on_graph

    @property
    def has_trained_enough(self) -> bool:
        if self.passes >= _MOST_PASSES:
            return True
        steps = _STEPS_IF_LONG if self.ledger.operators > _LONG else _STEPS
        # A GAN's generator may get its turn only now and then.
        return self._coverage.steps >= steps and all(
            count >= _STEPS_IF_LONG for count in self.optimizers.values()
        )

    def call(self, module: Module, forward: Callable[..., T], args: Any, kwargs: dict[str, Any]) -> T:
        stack = self.ledger.places.calls.modules
        validating = False
        if not stack and not self._backward_depth:
            with _C.DisableTorchFunction():
                validating = self._enter_model(module, args, kwargs)
        if isinstance(module, _OF_SEQUENCES) and args:
            self.batches.entered_sequences(module, args[0])
        self.ledger.places.enter(module)
        try:
            return forward(module, *args, **kwargs)
        finally:
            stack.pop()
            if validating and not self.validating:
                self._end_mixed_precision()

    def backward(self, engine: Callable[[], T], accumulates: bool) -> T:
        ledger = self.ledger
        if not self._backward_depth and not ledger.blocks:
            self._passes_on_the_host += 1
            if self._passes_on_the_host > _STEPS:
                self._stop()
        counts = accumulates and not self._backward_depth and bool(ledger.blocks)
        if counts:
            self._calls_no_module |= not self.calls
            self._end_mixed_precision()
            self.batches.trained()
            ledger.begin("backward")
        self._backward_depth += 1
        try:
            return engine()
        finally:
            self._backward_depth -= 1
            if counts:
                self._end_pass()

    def before_update(self, optimizer: Optimizer) -> None:
        self.ledger.updating += 1
        if isinstance(optimizer, torch.optim.LBFGS) and not self.optimizers.get(optimizer):
            _fill_history(optimizer, self.ledger)

    def after_update(self, optimizer: Optimizer) -> None:
        ledger = self.ledger
        ledger.updating -= 1
        if self.optimizers.get(optimizer, 0) < _STEPS:
            with _C.DisableTorchFunction():
                self.labels.after_update(optimizer)
        self.optimizers[optimizer] = self.optimizers.get(optimizer, 0) + 1
        if self.passes:
            ledger.step = self._coverage.steps = max(self._coverage.steps, self.optimizers[optimizer])
            self._passes_since_update = 0

    def _enter_model(self, model: Module, args: Any, kwargs: dict[str, Any]) -> bool:
        """True if this call is validation."""
        if self.stopped:
            self._stop()
        inputs = tensors_within((args, kwargs))
        if not any(tensor.device == CARD for tensor in (*inputs, *_first_weight(model))):
            return False
        ledger = self.ledger
        self.calls += 1
        if (
            ledger.operators - self._last_backward > _LONGEST_WITHOUT_BACKWARD
            and self.calls > self._calls_at_backward + 3
        ):
            self._stop()
        validating = self._is_validation(model)
        if validating:
            if ledger.phase != "validation":
                ledger.begin("validation")
            if self.passes:
                self._passes_at_validation = self._passes_at_validation or self.passes
            self._coverage.validation_passes += self.batches.is_new() and (self.validating or self.passes > 0)
            self._begin_mixed_precision()
        else:
            self._begin_pass()
            if model.training:
                self._trained.add(model)
        ledger.places.name_of(model)
        self.labels.meet(model)
        images = (
            args
            and isinstance(args[0], list | tuple)
            and {getattr(each, "ndim", 0) for each in args[0]} == {3}
        )
        self.batches.entered(model, inputs, len(args[0]) if images else None, validating)
        return validating

    def _is_validation(self, model: Module) -> bool:
        """A teacher, or a frozen encoder, runs as validation does but is part of a step."""
        if torch.is_grad_enabled():
            return not model.training and model in self._trained and self.validating
        if self.validating or self.ledger.phase == "validation":
            return True
        if model.training or self.ledger.phase == "forward":
            return False
        trained = {
            id(weight)
            for each in self.optimizers
            for group in each.param_groups
            for weight in group["params"]
        }
        return not trained or any(id(weight) in trained for weight in model.parameters())

    def _on_graph(self) -> None:
        if (self._calls_no_module or not self.has_weights) and not self._backward_depth:
            self._begin_pass()

    def _begin_pass(self) -> None:
        ledger = self.ledger
        if ledger.phase == "forward":
            return
        if self.stopped or (self.has_trained_enough and self._has_nothing_more_to_show()):
            self._stop()
        waited = self._passes_since_update
        if waited >= (2 if self._coverage.forced_update or ledger.operators > _LONG else _PASSES_AN_UPDATE):
            self._force_update()
            if self.has_trained_enough and self._has_nothing_more_to_show():
                self._stop()
        ledger.begin("forward")
        self._begin_mixed_precision()

    def _has_nothing_more_to_show(self) -> bool:
        if self._passes_at_validation is not None:  # what validation leaves behind shows in the next step
            return self.passes > self._passes_at_validation
        if self.batches.loader_is_ending and self.passes <= _MOST_PASSES:
            self.batches.loader_is_ending = False  # it has read ahead, and has a batch to go
            return False
        return self.ledger.operators > _SHORT or self.passes >= _MOST_PASSES

    def _force_update(self) -> None:
        for optimizer in list(self.optimizers):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            needs_closure = isinstance(optimizer, torch.optim.LBFGS)
            if not (self.ledger.updating or needs_closure) and any(each.grad is not None for each in weights):
                self._coverage.forced_update = True
                optimizer.step()

    def _end_pass(self) -> None:
        ledger = self.ledger
        self.passes += 1
        self._passes_since_update += 1
        self._last_backward, self._calls_at_backward = ledger.operators, self.calls
        ledger.begin("update")
        if not self.optimizers:  # it updates its weights by hand
            ledger.step = self._coverage.steps = self.passes
        with _C.DisableTorchFunction():
            self.labels.after_backward()

    def _begin_mixed_precision(self) -> None:
        if self.ledger.variant.mixed_precision and self._autocast is None:
            dtype = torch.bfloat16 if self.ledger.card.capability >= (8, 0) else torch.float16
            self._autocast = torch.autocast("cuda", dtype)
            self._autocast.__enter__()

    def _end_mixed_precision(self) -> None:
        if self._autocast:
            self._autocast.__exit__(None, None, None)
            self._autocast = None

    def close(self) -> None:
        self.stopped = True
        self._end_mixed_precision()


def _fill_history(optimizer: torch.optim.LBFGS, ledger: Ledger) -> None:
    """L-BFGS makes many passes a step, and keeps two vectors of each. They are all taken now."""
    (group,) = optimizer.param_groups
    size = sum(weight.nbytes for weight in group["params"] if weight.is_cuda)
    for _ in range(2 * (group["history_size"] - 1) if size else 0):
        ledger.blocks[ledger.take(size, "LBFGS", ledger.places.now(None), None)].kind = "optimizer"
    group.update(history_size=1, max_iter=1, max_eval=2)


def _first_weight(model: Module) -> list[Tensor]:
    return [weight for weight in [next(model.parameters(), None)] if weight is not None]

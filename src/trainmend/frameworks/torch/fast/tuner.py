"""Sees each module call of the job, and hands it to the layout and to the compiler."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import Module
from torch.utils import checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from trainmend.frameworks.torch.fast.blocks import compiled_by_job
from trainmend.frameworks.torch.fast.events import Tell
from trainmend.frameworks.torch.fast.layout import CONVOLUTIONS, Layout
from trainmend.frameworks.torch.fast.trials import Trials
from trainmend.frameworks.torch.phases import in_autograd_function, in_backward

_C: Any = torch._C


class Fast:
    """Keeps all that it knows to itself: the job's modules get no attribute and no hook."""

    def __init__(self, tell: Tell, make_room: Callable[[int], None]) -> None:
        self._layout = Layout(tell)
        self._trials = Trials(tell, make_room)
        self._met = WeakIdKeyDictionary()  # whether each model has been shown to the trials too
        self._closed = False

    @property
    def settled(self) -> bool:
        """Nothing more will be tried, so the step's graph stays as it is."""
        return self._trials.settled and not self._layout.races

    def call(
        self,
        module: Module,
        run: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        outermost: bool,
    ) -> Any:
        """Stand in for `run(module, *args, **kwargs)`."""
        if outermost and self._may_change():
            return self._call_model(module, run, args, kwargs)
        if isinstance(module, CONVOLUTIONS):
            if self._layout.active and self._may_change():
                args = self._layout.arranged(module, args)
        elif self._trials.has(module) and torch.is_grad_enabled() and self._may_change():
            return self._trials.call(module, run, args, kwargs)
        return run(module, *args, **kwargs)

    def pass_ended(self) -> None:
        self._trials.pass_ended(more_to_meet=bool(self._layout.races))
        self._layout.pass_ended()

    def close(self) -> None:
        self._closed = True
        self._trials.close()
        self._layout.close()

    def _call_model(
        self, model: Module, run: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if torch.is_grad_enabled() and not self._met.get(model):
            self._meet(model)
        inputs = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        # A gradient with respect to the data is often differentiated again, and compiled code cannot be.
        self._trials.paused = any(tensor.requires_grad and tensor.is_leaf for tensor in inputs)
        return self._layout.call(model, inputs, lambda: run(model, *args, **kwargs))

    def _meet(self, model: Module) -> None:
        if compiled_by_job(model):
            self._trials.note("own-compile")
            self._met[model] = True
            return
        if model not in self._met:
            self._layout.meet(model)
        self._met[model] = self._layout.decided(model)
        if self._met[model]:  # only now, since compiled code is specialised to a layout
            self._trials.meet(model)

    def _may_change(self) -> bool:
        return not (self._closed or _is_traced() or _runs_twice())


def _is_traced() -> bool:
    return bool(
        _C._get_tracing_state()
        or _C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.compiler.is_compiling()
    )


def _runs_twice() -> bool:
    """Under the job's own checkpointing, both runs must save the same tensors and draw the same masks."""
    if in_backward() or in_autograd_function():
        return True
    top = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)
    if top is None:  # before PyTorch 2.8
        return any(frame.f_globals is vars(checkpoint) for frame, _ in traceback.walk_stack(None))
    hooks = top(True)
    return bool(hooks) and getattr(hooks[0], "__module__", None) == checkpoint.__name__

"""Times a module, forward and backward, as the job runs it: that takes no memory and repeats no work."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

MOST_LAPS = 10_000  # in one pass: forward passes with no backward must not pile up


class Lap:
    def __init__(self, device: torch.device) -> None:
        self.differentiable = False  # whether its backward pass was itself recorded for another
        self._device = device
        self._marks: list[Any] = []  # the start and end of forward, then those of backward
        self._hooks: list[Any] = []

    def time(self, inputs: Any, run: Callable[[], Any]) -> Any:
        # Autograd goes back in the order of creation, so it comes to the inputs right after the module.
        self._hook(inputs, self._left)
        self._mark()
        result = run()
        self._mark()
        self._hook(result, self._entered)
        return result

    def finish(self) -> float | None:
        """Its seconds, if backward has gone through it."""
        for hook in self._hooks:
            hook.remove()
        self._left(None)
        if len(self._marks) < 4:
            return None
        spans = self._marks[:2], self._marks[2:]
        if self._device.type != "cuda":
            return float(sum(end - start for start, end in spans))
        self._marks[-1].synchronize()
        return float(sum(start.elapsed_time(end) for start, end in spans)) / 1000

    def _hook(self, values: Any, hook: Callable[[Any], None]) -> None:
        for value in pytree.tree_leaves(values):
            if isinstance(value, Tensor) and value.grad_fn is not None:
                self._hooks.append(value.grad_fn.register_prehook(hook))

    def _entered(self, gradients: Any) -> None:
        self.differentiable |= torch.is_grad_enabled()
        if len(self._marks) == 2:
            self._mark()

    def _left(self, gradients: Any) -> None:
        if len(self._marks) == 3:
            self._mark()

    def _mark(self) -> None:
        if self._device.type == "cuda":
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._device))
            self._marks.append(event)
        else:
            self._marks.append(time.perf_counter())

"""Runs convolutions channels-last where that is faster.

Only activations change. A convolution answers in the layout of its input and autograd gives each gradient
the layout of its weight, so optimizers, DDP's buckets and checkpoints see nothing new.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from trainmend.frameworks.torch.fast.events import Tell
from trainmend.frameworks.torch.fast.laps import MOST_LAPS, Lap
from trainmend.frameworks.torch.fast.views import Views

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_HALVES = (torch.float16, torch.bfloat16)
_CLEAR = 1.25  # a lead that ends the race after two rounds, the first of which warms the kernels up
_ROUNDS = 3
_PATIENCE = 12  # passes, for a model that backward seldom goes through


@dataclass(eq=False)
class _Choice:
    """One model's layout.

    On a CPU, whole passes race in turns. Timing convolutions alone does not tell: the gain comes from
    the layers between them too, and small images turn it into a loss.
    """

    name: str
    racing: bool
    channels_last: bool = True
    told: bool = False
    passes: int = 0
    layout: str = ""  # once a convolution has taken it
    laps: list[tuple[Lap, int]] = field(default_factory=list)  # each with the size of its inputs
    times: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))  # usual, channels-last

    def ratio(self) -> float | None:
        return min(self.times[True]) / min(self.times[False]) if all(self.times) else None

    def pass_ended(self) -> None:
        self.passes += 1
        if times := [seconds / size for lap, size in self.laps if (seconds := lap.finish())]:
            self.times[self.channels_last].append(min(times))
            self.channels_last = not self.channels_last
        self.laps.clear()
        ratio, rounds = self.ratio() or 1.0, len(self.times[False])
        clear = rounds > 1 and max(ratio, 1 / ratio) > _CLEAR
        if clear or rounds >= _ROUNDS or self.passes >= _PATIENCE:
            self.racing, self.channels_last = False, ratio <= 1


class Layout:
    def __init__(self, tell: Tell) -> None:
        self.views = Views()
        self.active: _Choice | None = None  # inside a call of a model that runs channels-last
        self.races: list[_Choice] = []
        self._tell = tell
        self._choices = WeakIdKeyDictionary()

    def meet(self, model: nn.Module) -> None:
        layers = [layer for layer in model.modules() if isinstance(layer, CONVOLUTIONS)]
        weights = [weight for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
        weights = [weight for weight in weights if weight.dim() in _FORMATS]
        if len(layers) < 2 or not weights or any(map(_is_channels_last, weights)):
            return
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            return  # its views are out of our reach
        device = weights[0].device
        name = type(
            model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        ).__name__
        if device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
            self._choices[model] = _Choice(name, racing=True)
            self.races.append(self._choices[model])
        elif device.type == "cuda" and _has_tensor_cores(device):
            self._choices[model] = _Choice(name, racing=False)

    def decided(self, model: nn.Module) -> bool:
        return not self.races or self._choices.get(model) not in self.races

    def call(self, model: nn.Module, inputs: list[Tensor], run: Callable[[], Any]) -> Any:
        self.views.check()
        choice = self._choices.get(model)
        if choice is None:
            return run()
        if any(map(_is_channels_last, inputs)):  # the job has chosen for itself
            choice.passes = _PATIENCE
            return run()
        if not (choice.racing and torch.is_grad_enabled() and len(choice.laps) < MOST_LAPS):
            return self._run(choice, run)
        lap = Lap(torch.device("cpu"))
        choice.laps.append((lap, sum(tensor.numel() for tensor in inputs) or 1))
        return lap.time(inputs, lambda: self._run(choice, run))

    def arranged(self, layer: Any, args: Sequence[Any]) -> Sequence[Any]:
        """A convolution's arguments, with its image channels-last."""
        image, choice = args[0] if args else None, self.active
        if choice is None or type(image) is not Tensor or image.layout != torch.strided or image.is_nested:
            return args
        if image.dim() != len(layer.kernel_size) + 2 or not image.is_floating_point():
            return args
        if image.is_cuda and image.dtype not in _HALVES and not torch.is_autocast_enabled("cuda"):
            return args
        layout = _FORMATS[image.dim()]
        if not choice.told:
            self.views.open()
            choice.layout = str(layout).removeprefix("torch.")
            self._announce(choice)
        # Unlike `contiguous`, `to` also restrides an image with one channel.
        return image.to(memory_format=layout), *args[1:]

    def pass_ended(self) -> None:
        self.views.check()
        for choice in self.races:
            choice.pass_ended()
            self._announce(choice)
        self.races = [choice for choice in self.races if choice.racing]

    def close(self) -> None:
        for choice in self.races:
            for lap, _ in choice.laps:
                lap.finish()
        self.races.clear()
        self.views.close()

    def _run(self, choice: _Choice, run: Callable[[], Any]) -> Any:
        """Run a model, and give its results the layout that the job expects."""
        if not choice.channels_last:
            return run()
        self.active = choice
        try:
            result = run()
        finally:
            self.active = None
        self.views.check()
        if any(map(_is_channels_last, pytree.tree_leaves(result))):
            return pytree.tree_map_only(_is_channels_last, Tensor.contiguous, result)
        return result

    def _announce(self, choice: _Choice) -> None:
        if choice.layout and choice.channels_last and not choice.racing:
            choice.told = True
            self._tell("layout", {"model": choice.name, "layout": choice.layout, "ratio": choice.ratio()})


def _has_tensor_cores(device: torch.device) -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability(device) >= (7, 0)


def _is_channels_last(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not value.is_nested
        and value.dim() in _FORMATS
        and not value.is_contiguous()
        and value.is_contiguous(memory_format=_FORMATS[value.dim()])
    )

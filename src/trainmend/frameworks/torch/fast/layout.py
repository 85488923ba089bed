"""Runs convolutions channels-last where that is faster.

Only activations change. A convolution answers in the layout of its input and autograd gives each gradient
the layout of its weight, so optimizers, DDP's buckets and checkpoints see nothing new.
"""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from trainmend.frameworks.torch.fast.events import Tell
from trainmend.frameworks.torch.fast.views import Views

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_HALVES = (torch.float16, torch.bfloat16)
_SAMPLES = 6
_SAMPLE_ELEMENTS = 1 << 18
_ROUNDS = 4


class Layout:
    def __init__(self, tell: Tell) -> None:
        self.views = Views()
        self.active = False  # inside a call of a model that runs channels-last
        self._tell = tell
        self._models = WeakIdKeyDictionary()
        self._news: dict[str, object] | None = None

    def meet(self, model: nn.Module) -> None:
        layers = [layer for layer in model.modules() if isinstance(layer, CONVOLUTIONS)]
        weights = [weight for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
        weights = [weight for weight in weights if weight.dim() in _FORMATS]
        if len(layers) < 2 or not weights or any(map(_is_channels_last, weights)):
            return
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            return  # its views are out of our reach
        ratio = None
        if weights[0].is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
            if (ratio := timed_ratio(layers, weights[0].dtype)) >= 1:
                return
        elif not weights[0].is_cuda or torch.version.hip:
            return
        elif torch.cuda.get_device_capability(weights[0].device) < (7, 0):
            return  # the gain comes from tensor cores
        self._models[model] = {"model": type(model).__name__, "ratio": ratio}

    def call(self, model: nn.Module, inputs: list[Tensor], run: Callable[[], Any]) -> Any:
        """Run a model, and give its results the layout that the job expects."""
        self.views.check()
        self._news = self._models.get(model)
        if self._news is None or any(map(_is_channels_last, inputs)):
            return run()
        self.active = True
        try:
            result = run()
        finally:
            self.active = False
        self.views.check()
        if any(map(_is_channels_last, pytree.tree_leaves(result))):
            return pytree.tree_map_only(_is_channels_last, Tensor.contiguous, result)
        return result

    def arranged(self, layer: nn.Module, args: Sequence[Any]) -> Sequence[Any]:
        image = args[0] if args else None
        if type(image) is not Tensor or image.layout != torch.strided or image.is_nested:
            return args
        if image.dim() != len(layer.kernel_size) + 2 or not image.is_floating_point():  # type: ignore[arg-type]
            return args
        if image.is_cuda and image.dtype not in _HALVES and not torch.is_autocast_enabled("cuda"):
            return args
        layout = _FORMATS[image.dim()]
        if self._news:
            self.views.open()
            self._tell("layout", {**self._news, "layout": str(layout).removeprefix("torch.")})
            self._news.clear()
        # Unlike `contiguous`, `to` also restrides an image with one channel.
        return image.to(memory_format=layout), *args[1:]


def _is_channels_last(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not value.is_nested
        and value.dim() in _FORMATS
        and not value.is_contiguous()
        and value.is_contiguous(memory_format=_FORMATS[value.dim()])
    )


def timed_ratio(layers: Sequence[Any], dtype: torch.dtype) -> float:
    """The time of a sample of the layers, on small images, channels-last over the usual."""
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
    ratios = []
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
        for layer in layers[:: math.ceil(len(layers) / _SAMPLES)]:
            with contextlib.suppress(RuntimeError, ZeroDivisionError):  # a lazy layer has no channels yet
                ratios.append(_time_layer(layer, dtype))
    return math.prod(ratios) ** (1 / len(ratios)) if ratios else math.inf


def _time_layer(layer: Any, dtype: torch.dtype) -> float:
    rank, groups = len(layer.kernel_size), layer.groups
    # A wide layer is narrowed, or copying its weights would outweigh an image this small.
    ins, outs = (min(channels // groups, 128) for channels in (layer.in_channels, layer.out_channels))
    side = round((_SAMPLE_ELEMENTS / (4 * groups * max(ins, outs))) ** (1 / rank))
    shape = 4, ins * groups, *(max(side, size) for size in layer.kernel_size)
    weight = torch.ones(outs * groups, ins, *layer.kernel_size, dtype=dtype, device="cpu")
    image = torch.ones(shape, dtype=dtype, device="cpu")
    images = image, image.to(memory_format=_FORMATS[rank + 2])
    options = layer.stride, [size // 2 for size in layer.kernel_size], [1] * rank, False, [0] * rank, groups
    best = [math.inf, math.inf]
    for _ in range(_ROUNDS):
        for index, image in enumerate(images):
            start = time.perf_counter()
            output = torch.convolution(image, weight, None, *options)
            torch.ops.aten.convolution_backward(output, image, weight, None, *options, [True, True, False])
            best[index] = min(best[index], time.perf_counter() - start)
    return best[1] / best[0]

"""The memory and time that an operator call takes: guessed high the first time, and measured from then on."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.frameworks.torch.calls import map_arguments, map_keywords
from trainmend.frameworks.torch.operators import PLAIN_TENSORS, SCALARS, Traits, tensors_in, work
from trainmend.frameworks.torch.storages import is_dense
from trainmend.lookout.handlers import raised_by_job
from trainmend.sizes import MIB

_REMEMBERED = 50_000  # a job whose shapes never repeat must not grow without end
_WORTH_MEASURING = MIB // 4
_TIMINGS = 3  # the least counts: the first includes set-up, and any may be disturbed
_FIRST_USE = 24 * MIB  # code pages, thread buffers and compiled kernels
# On contiguous float32 tensors these take nothing but their outputs.
_LEAN = {
    "_log_softmax", "_log_softmax_backward_data", "_softmax", "_softmax_backward_data", "addmm", "bmm", "cat",
    "embedding", "embedding_dense_backward", "mm", "native_batch_norm", "native_layer_norm",
    "native_layer_norm_backward", "nll_loss_backward", "nll_loss_forward", "sum",
}  # fmt: skip
_UNFOLDING = ("Slow", "Nnpack")  # convolution back ends that copy each window of their input


@dataclass(slots=True)
class Footprint:
    need: int
    cost: float = 0.0
    measured: bool = False
    large: bool = True
    frees: int = 0  # of its inputs, before it makes its outputs
    timings: int = 0

    @property
    def wants_timing(self) -> bool:
        return self.large and self.timings < _TIMINGS

    def timed(self, seconds: float) -> None:
        self.cost = min(self.cost, seconds) if self.timings else seconds
        self.timings += 1


def _signature(values: Iterable[Any]) -> Hashable:
    parts: list[Hashable] = []
    for value in values:
        kind = type(value)
        if kind in SCALARS:
            if kind is not float:  # rates and scales change at each step, and size nothing
                parts.append(value)
        elif kind in PLAIN_TENSORS or isinstance(value, Tensor):
            parts += value.dtype, value.shape, value.stride(), value.is_cpu
        elif kind is list or kind is tuple:
            parts.append(tuple(value) if value and type(value[0]) is int else _signature(value))
    return tuple(parts)


class Footprints:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._known: dict[Hashable, Footprint] = {}
        self._used: set[OpOverload] = set()

    def expect(
        self,
        func: OpOverload,
        traits: Traits,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        frees: int,
    ) -> Footprint:
        key = id(func), frees, _signature(args), _signature(kwargs.values()) if kwargs else None
        footprint = self._known.get(key)
        if footprint is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            read = self._bytes(inputs)
            made = self._guess_outputs(func, traits, args, kwargs, read)
            need = made + _guess_scratch(traits, args, inputs, read, made) - frees
            footprint = self._known[key] = Footprint(need, large=read + made >= _WORTH_MEASURING, frees=frees)
            if footprint.large and func not in self._used:
                self._used.add(func)
                footprint.need += _FIRST_USE
        return footprint

    def learn(
        self,
        footprint: Footprint,
        traits: Traits,
        args: Sequence[Any],
        inputs: list[Tensor],
        result: Any,
        scratch: int,
    ) -> None:
        outputs = [tensor for tensor in tensors_in(result) if is_dense(tensor)]
        old = {id(tensor.untyped_storage()) for tensor in inputs}
        # Filling blank memory is what makes it resident.
        new = [tensor for tensor in outputs if traits.fills or id(tensor.untyped_storage()) not in old]
        footprint.need = max(0, self._bytes(new) + scratch - footprint.frees)
        footprint.cost = work(traits, args, inputs, outputs)
        footprint.measured = True

    def _bytes(self, tensors: list[Tensor]) -> int:
        return sum(tensor.nbytes for tensor in tensors if tensor.device == self._device or tensor.is_meta)

    def _guess_outputs(
        self, func: OpOverload, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any], read: int
    ) -> int:
        if traits.writes and not traits.statistics:
            return self._bytes([args[0]]) if traits.fills else 0
        if func.namespace != "aten" and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
            return read
        meta_args = map_arguments(_without_data, Tensor, args)
        meta_kwargs = dict(map_keywords(_without_data, Tensor, kwargs))
        if "device" in traits.arguments:
            meta_kwargs["device"] = torch.device("meta")
        meta_kwargs.pop("pin_memory", None)
        try:
            return self._bytes(tensors_in(func(*meta_args, **meta_kwargs)))
        except Exception as error:  # its size depends on the data, or the real call is about to fail too
            if raised_by_job(error):
                raise
            return 2 * read


def _without_data(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _guess_scratch(traits: Traits, args: Sequence[Any], inputs: list[Tensor], read: int, made: int) -> int:
    if traits.pointwise or traits.fills or not inputs:
        mixed = len({tensor.dtype for tensor in inputs if tensor.dim()}) > 1
        return max(made, read) if mixed else 0
    if traits.name in _LEAN and all(
        (tensor.is_contiguous() or tensor.dim() == 2) and tensor.element_size() >= 4 for tensor in inputs
    ):
        return 0
    # A kernel may copy every operand, into another layout or into float32.
    widening = 2 if inputs[0].is_cpu and inputs[0].element_size() == 2 else 1
    scratch = (read + made) * widening
    if traits.name == "convolution":  # a transposed one goes through one more copy of its output
        return scratch + (made if args[6] else 0) + _unfolded(*args)
    if traits.name == "convolution_backward":  # few channels are padded, and threads sum weights apart
        return scratch + read // 3 + 2 * int(args[2].nbytes) + _unfolded(*args[1:10])
    return scratch


def _unfolded(image: Tensor, weight: Tensor, _: Any, *options: Any) -> int:
    try:
        backend = torch._C._select_conv_backend(image, weight, None, *options)
    except RuntimeError:  # the real call will say what is wrong with its arguments
        return 0
    return int(image.nbytes * math.prod(weight.shape[2:])) if backend.name.startswith(_UNFOLDING) else 0

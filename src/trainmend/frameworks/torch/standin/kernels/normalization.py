"""Softmax, and layer, group and RMS normalization."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import accumulator, ceil_div, elementwise
from trainmend.frameworks.torch.standin.kernels.reductions import stage

aten = torch.ops.aten


@kernel(aten._softmax.default, aten._log_softmax.default)
def _softmax(bench: Bench, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x.size(dim) if x.dim() else None
    result = bench.empty(x.shape, torch.float32 if half_to_float else x.dtype)
    bench.dense(x)
    return result


@kernel(aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
def _softmax_backward(bench: Bench, gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    narrowed = (gradient.dtype, dtype) == (torch.float32, torch.float16)
    result = bench.empty(gradient.shape, dtype if narrowed else gradient.dtype)
    if bench.operator is aten._softmax_backward_data.default:
        gradient = bench.take(elementwise(gradient.dtype, gradient, output))
    bench.dense(gradient)
    bench.dense(output)
    return result


def _rows(x: Tensor, shape: Sequence[int], *parameters: Tensor | None) -> list[int]:
    """The shape of the statistics."""
    leading = x.dim() - len(shape)
    if list(x.shape[leading:]) != list(shape):
        sizes = ", ".join(map(str, shape))
        raise RuntimeError(
            f"Given normalized_shape=[{sizes}], expected input with shape [*, {sizes}], "
            f"but got input of size{list(x.shape)}"
        )
    for each in parameters:
        if each is not None and list(each.shape) != list(shape):
            raise RuntimeError(
                "Expected weight to be of same shape as normalized_shape, "
                f"but got weight of shape {list(each.shape)} and normalized_shape = {list(shape)}"
            )
    return [*x.shape[:leading], *[1] * len(shape)]


def _parameter_gradients(bench: Bench, x: Tensor, shape: Sequence[int], count: int) -> None:
    """With many short rows, blocks add up parts of the parameters' gradients, and a reduction the parts."""
    width = math.prod(shape)
    rows = x.numel() // max(width, 1)
    if rows > 64 * 1024 and width // 32 < bench.card.processors // 2:
        blocks = min(32 * 1024 // ceil_div(width, 32), ceil_div(rows, 32))
        parts = [bench.empty((blocks, width), x.dtype) for _ in range(count)]
        for each in parts:
            stage(bench, each, [0])
        bench.give(*reversed(parts))


@kernel(aten.native_layer_norm.default)
def _layer_norm(
    bench: Bench, x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    rows = _rows(x, shape, weight, bias)
    bench.dense(x)
    return bench.empty(x.shape, x.dtype), *(bench.empty(rows, accumulator(x.dtype)) for _ in range(2))


@kernel(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    bench: Bench,
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    deviation: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    bench.dense(x)
    results = _gradients(bench, (x, weight, bias), wanted)
    bench.dense(gradient)
    _parameter_gradients(bench, x, shape, sum(wanted[1:]))
    return results


def _gradients(
    bench: Bench, inputs: Sequence[Tensor | None], wanted: list[bool]
) -> tuple[Tensor | None, ...]:
    return tuple(
        bench.empty(each.shape, each.dtype) if each is not None and needed else None
        for each, needed in zip(inputs, wanted, strict=True)
    )


def _rms_norm(
    bench: Bench, x: Tensor, shape: list[int], weight: Tensor | None, eps: Any
) -> tuple[Tensor, ...]:
    rows = _rows(x, shape, weight)
    bench.dense(x)
    return bench.empty(x.shape, x.dtype), bench.empty(rows, accumulator(x.dtype))


def _rms_norm_backward(
    bench: Bench,
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    deviation: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    bench.dense(x)
    results = _gradients(bench, (x, weight), wanted)
    bench.dense(gradient)
    _parameter_gradients(bench, x, shape, wanted[1])
    return results


if hasattr(aten, "_fused_rms_norm_backward"):  # since PyTorch 2.9
    kernel(aten._fused_rms_norm.default)(_rms_norm)
    kernel(aten._fused_rms_norm_backward.default)(_rms_norm_backward)


@kernel(aten._weight_norm_interface.default)
def _weight_norm(bench: Bench, direction: Tensor, length: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return bench.empty(direction.shape, direction.dtype), bench.like(length, accumulator(length.dtype))


@kernel(aten.native_group_norm.default)
def _group_norm(
    bench: Bench,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    bench.dense(x)
    results = bench.empty(x.shape, x.dtype), *(bench.empty((batch, groups), x.dtype) for _ in range(2))
    if area > 1 and (weight is not None or bias is not None):
        for _ in ("scale", "shift"):
            bench.empty((batch, channels), accumulator(x.dtype))
    return results


@kernel(aten.native_group_norm_backward.default)
def _group_norm_backward(
    bench: Bench,
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    deviation: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    bench.dense(gradient)
    results = _gradients(bench, (x, weight, weight), wanted)
    widths = [channels] * 2 * (area > 1 or wanted[0])
    if wanted[0]:
        widths += [groups] * 2 + [channels] * (area > 1 and weight is not None)
    for width in widths:
        bench.empty((batch, width), accumulator(x.dtype))
    return results

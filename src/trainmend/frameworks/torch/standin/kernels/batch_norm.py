"""Batch norm: cuDNN's, PyTorch's own, and the parts from which SyncBatchNorm is put together."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.choices import choice
from trainmend.frameworks.torch.standin.kernels.geometry import accumulator, ceil_div, suggested_layout
from trainmend.frameworks.torch.standin.kernels.reductions import stage

aten = torch.ops.aten
_CUDNN_BATCH_LIMITS = {True: 880_801, False: 65_535}  # in training, and in evaluation
_THREADS, _TILE, _ROWS_PER_THREAD, _MOST_ROWS_OF_BLOCKS = 512, 32, 16, 128  # of the channels-last kernels


@choice(aten._batch_norm_impl_index.default)
def _choose(card: Card, x: Tensor, *args: Any) -> tuple[Any, ...]:
    weight, bias, mean, variance, training, momentum, eps, _ = args
    for name, each in zip(
        ("running_mean", "running_var", "weight", "bias"), (mean, variance, weight, bias), strict=True
    ):
        if each is not None and each.numel() != x.size(1):
            raise RuntimeError(f"{name} should contain {x.size(1)} elements not {each.numel()}")
    if (
        torch.backends.cudnn.enabled
        and weight is not None
        and bias is not None
        and x.dim() > 2
        and x.dtype != torch.bfloat16
        and weight.dtype in (torch.float32, torch.float64)
        and x.size(0) <= _CUDNN_BATCH_LIMITS[training]
        and x.numel() < 2**31 - 1
    ):
        return *aten.cudnn_batch_norm(x.contiguous(memory_format=suggested_layout(x)), *args[:-1]), 1
    results = aten.native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps)
    return *results, x.new_empty(0, dtype=torch.uint8), 0


@kernel(aten.cudnn_batch_norm.default)
def _cudnn_forward(
    bench: Bench, x: Tensor, weight: Tensor, bias: Any, mean: Any, variance: Any, training: bool, *_: Any
) -> tuple[Tensor, ...]:
    y = bench.empty(x.shape, x.dtype, suggested_layout(x))
    statistics = [bench.empty([x.size(1) * training], weight.dtype) for _ in range(2)]
    if training:
        _cudnn_workspace(bench, x, backward=False)
    return y, *statistics, bench.empty([0], torch.uint8)


@kernel(aten.cudnn_batch_norm_backward.default)
def _cudnn_backward(bench: Bench, x: Tensor, grad: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, ...]:
    layout = suggested_layout(x)
    with bench.contiguous(grad, layout):
        results = bench.empty(x.shape, x.dtype, layout), *_per_channel(bench, x, 2, weight.dtype)
        _cudnn_workspace(bench, x, backward=True)
    return results


def _cudnn_workspace(bench: Bench, x: Tensor, backward: bool) -> None:
    """With channels last, each tile keeps two partial sums for each of its channels, and forward a count."""
    if suggested_layout(x) == torch.contiguous_format or x.dtype == torch.float64:
        return
    channels = x.size(1)
    width = 4 if channels < 4 else 16 if channels % 4 else 64
    height = (96 if backward else 64 if x.dtype == torch.float32 else 160) * (4 if channels < 4 else 1)
    across, down = ceil_div(channels, width), ceil_div(x.numel() // channels, height)
    header, tile = (1056, 8 * width) if backward else (1072, 8 * width + 4)
    bench.scratch(header + across * (4 + down * tile))


@kernel(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def _native_forward(
    bench: Bench, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *_: Any
) -> tuple[Tensor, ...]:
    results = bench.like(x), *_per_channel(bench, x, 2)
    if training and _is_channels_last(x) and (x.dim() < 5 or x.is_contiguous()):
        _staging(bench, x, 4)
    elif training and not (x.is_contiguous() and x.numel() < 2**31):  # left to `var_mean`
        values = x if x.dtype == torch.float16 else bench.cast(x, accumulator(x.dtype))
        stage(bench, values, [0, *range(2, x.dim())], state=4 * accumulator(x.dtype).itemsize, unroll=2)
    return results


@kernel(aten._native_batch_norm_legit.no_stats)
def _without_statistics(bench: Bench, x: Tensor, weight: Any, bias: Any, training: bool, *_: Any) -> Any:
    return _native_forward(bench, x, weight, bias, None, None, training)


@kernel(aten._native_batch_norm_legit_no_training.default)
def _without_training(bench: Bench, x: Tensor, *_: Any) -> Any:
    return _native_forward(bench, x, None, None, None, None, False)


@kernel(aten.native_batch_norm_backward.default)
def _native_backward(bench: Bench, grad: Tensor, x: Tensor, weight: Tensor | None, *args: Any) -> Any:
    running_mean, _, mean, inverse_deviation, training, _, mask = args
    reduces = training or mask[1] or mask[2]
    if reduces and mask[0] and not _is_channels_last(x) and x.numel() < 2**31:
        with _merged(bench, x), _merged(bench, grad):
            return bench.empty(x.shape, x.dtype), *_parameter_gradients(bench, x, weight, mask[1:])
    # cuDNN saves no statistics in evaluation, so they are worked out again.
    if reduces and not mean.numel() and running_mean.dtype != accumulator(x.dtype):
        _per_channel(bench, x, 1)
    if not inverse_deviation.numel():
        _per_channel(bench, x, 1)
    gradients = _reduce(bench, grad, x, None, None, weight, *mask)[2:] if reduces else (None, None)
    layout = suggested_layout(x) if training else torch.contiguous_format
    dx = bench.empty(x.shape, x.dtype, layout) if mask[0] else None
    return dx, *(each if wanted else None for each, wanted in zip(gradients, mask[1:], strict=True))


@kernel(aten.batch_norm_stats.default)
def _statistics(bench: Bench, x: Tensor, eps: float) -> tuple[Tensor, ...]:
    results = _per_channel(bench, x, 2)
    if _is_channels_last(x):
        _staging(bench, x, 4)
    else:
        with _merged(bench, x):
            pass
    return results


@kernel(aten.batch_norm_gather_stats_with_counts.default, aten.batch_norm_gather_stats.default)
def _gather(bench: Bench, x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _per_channel(bench, x, 2)


@kernel(aten.batch_norm_elemt.default)
def _normalize(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    return bench.like(x)


@kernel(aten.batch_norm_backward_reduce.default)
def _reduce(
    bench: Bench, grad: Tensor, x: Tensor, mean: Any, deviation: Any, weight: Tensor | None, *mask: bool
) -> tuple[Tensor | None, ...]:
    if _is_channels_last(grad) and _is_channels_last(x):
        sums = _per_channel(bench, x, 2)
        gradients = _parameter_gradients(bench, x, weight, [True, True])
        _staging(bench, x, 2)
        return *sums, *gradients
    with _merged(bench, x), _merged(bench, grad):
        return *(_per_channel(bench, x, 2) if mask[0] else (None, None)), *_parameter_gradients(
            bench, x, weight, mask[1:]
        )


@kernel(aten.batch_norm_backward_elemt.default)
def _input_gradient(bench: Bench, grad: Tensor, x: Tensor, *_: Any) -> Tensor:
    if _is_channels_last(grad) and _is_channels_last(x):
        return bench.like(x)
    with _merged(bench, x), _merged(bench, grad):
        return bench.empty(x.shape, x.dtype)


def _per_channel(bench: Bench, x: Tensor, count: int, dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
    return tuple(bench.empty([x.size(1)], dtype or accumulator(x.dtype)) for _ in range(count))


def _parameter_gradients(
    bench: Bench, x: Tensor, weight: Tensor | None, mask: Sequence[bool]
) -> list[Tensor | None]:
    return [
        bench.empty([x.size(1)], weight.dtype) if wanted and weight is not None else None for wanted in mask
    ]


def _is_channels_last(x: Tensor) -> bool:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    dense = layout is not None and x.is_contiguous(memory_format=layout)
    return x.numel() < 2**31 and (dense or (x.is_contiguous() and x.stride(1) == 1))


@contextlib.contextmanager
def _merged(bench: Bench, x: Tensor) -> Iterator[None]:
    """The plain kernels reshape to (batch, channels, rest), which copies if the rest is not evenly spaced."""
    axes = [axis for axis in range(2, x.dim()) if x.size(axis) > 1]
    even = all(x.stride(a) == x.stride(b) * x.size(b) for a, b in itertools.pairwise(axes))
    with contextlib.nullcontext() if even else bench.contiguous(x):
        yield


def _staging(bench: Bench, x: Tensor, sums: int) -> None:
    """A channels-last kernel that splits its rows over blocks keeps partial sums, and a lock a column."""

    def power_of_two(number: int) -> int:
        return 1 << max(0, number.bit_length() - 1)

    channels = x.size(1)
    rows = x.numel() // max(1, channels)
    height = min(
        power_of_two(ceil_div(rows, _ROWS_PER_THREAD)), _THREADS // min(power_of_two(channels), _TILE)
    )
    width = min(power_of_two(channels), _THREADS // height)
    blocks = min(ceil_div(rows, height * _ROWS_PER_THREAD), _MOST_ROWS_OF_BLOCKS)
    if blocks >= 8:
        partial = bench.empty([sums * channels * blocks], accumulator(x.dtype))
        bench.scratch(4 * ceil_div(channels, width))
        bench.give(partial)

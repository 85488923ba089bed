"""Reductions: the cast of their input, and the staging buffer of those that span several blocks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import (
    HALVES,
    accumulator,
    blank,
    ceil_div,
    fastest_first,
)

aten = torch.ops.aten
_THREADS, _WARP = 512, 32
_RESIDENT_THREADS = {(7, 5): 1024, (8, 6): 1536, (8, 9): 1536, (12, 0): 1536, (12, 1): 1536}
_LARGEST_OFFSET = 2**31 - 1

Axes = list[tuple[int, int]]  # sizes and strides, the fastest first


def _dims(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(x.dim())
    for dim in dims:
        x.size(dim) if x.dim() else None  # raises PyTorch's own error for one out of range
    return [dim % x.dim() for dim in dims if x.dim()]


def _merged(x: Tensor, dims: Sequence[int]) -> Axes:
    axes: Axes = []
    for size, stride in ((x.size(dim), x.stride(dim)) for dim in dims if x.size(dim) > 1):
        if axes and axes[-1][0] * axes[-1][1] == stride:
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        else:
            axes.append((size, stride))
    return axes


def _pieces(reduced: Axes, kept: Axes, itemsize: int) -> list[tuple[Axes, Axes]]:
    """A kernel indexes with 32 bits: a larger input is halved along its longest axis until it can."""
    axes = reduced + kept
    extents = [(size - 1) * stride * itemsize for size, stride in axes]
    if max(1 + sum(extents), math.prod(size for size, _ in axes)) <= _LARGEST_OFFSET:
        return [(reduced, kept)]
    at = max(range(len(axes)), key=lambda index: (extents[index], axes[index][0]))
    size, stride = axes[at]
    halves = ([*axes[:at], (part, stride), *axes[at + 1 :]] for part in (size // 2, size - size // 2))
    return [
        piece for half in halves for piece in _pieces(half[: len(reduced)], half[len(reduced) :], itemsize)
    ]


def _staging(card: Card, reduced: Axes, kept: Axes, offset: int, unroll: int) -> tuple[int, int]:
    """How many partial results are staged, and how many semaphores guard them. See ATen's Reduce.cuh."""
    inputs, outputs = (math.prod(size for size, _ in axes) for axes in (reduced, kept))
    along = not kept or reduced[0][1] < kept[0][1]  # neighbouring threads work on the same result
    wide, tall, vector = (inputs, outputs, 1) if along else (outputs, inputs, 1)
    if along and len(reduced) == 1 and reduced[0][1] == 1 and inputs >= 128:
        wide //= unroll
    elif not along and kept[0][1] == 1:
        vector = math.gcd(4, offset, kept[0][0], *(stride for _, stride in reduced + kept[1:]))
        wide //= vector
    threads = _THREADS // vector
    wide, tall = (min(threads, 1 << size.bit_length() - 1) for size in (wide, tall))
    height = min(tall, threads // min(wide, _WARP))
    width = min(wide, threads // height)
    each = ceil_div(inputs, height * (width if along else 1))
    blocks = ceil_div(outputs // vector, 1 if along else width)
    room = card.processors * (_RESIDENT_THREADS.get(card.capability, 2048) // (width * height))
    if each < 256 or blocks > room:
        return 0, 0
    sharers = max(min(ceil_div(room, blocks), ceil_div(each, 16)), ceil_div(each, 256))
    return (outputs * sharers * (1 if along else width * vector), blocks) if sharers > 1 else (0, 0)


def stage(bench: Bench, x: Tensor, dims: Sequence[int], state: int = 4, unroll: int = 4) -> None:
    """The scratch of one reduction kernel, whose partial results take `state` bytes each."""
    if x.numel() < 256:
        return
    reduced = _merged(x, [dim for dim in fastest_first(x.shape, [x.stride()]) if dim in dims])
    kept = _merged(x, [dim for dim in reversed(range(x.dim())) if dim not in dims])
    pieces = _pieces(reduced, kept, x.itemsize) if reduced else []
    wider = len(pieces) > 1 and x.dtype in HALVES
    totals = [bench.buffer(state * math.prod(size for size, _ in kept))] if wider else []
    for piece in pieces:
        partials, semaphores = _staging(bench.card, *piece, int(x.storage_offset()), unroll)
        if partials:
            staged = bench.buffer(state * partials)
            bench.scratch(4 * semaphores)
            bench.give(staged)
    bench.give(*totals)


def _reduced(x: Tensor, dims: Sequence[int], keep: bool, dtype: torch.dtype) -> Tensor:
    return blank(
        [1 if dim in dims else size for dim, size in enumerate(x.shape) if keep or dim not in dims], dtype
    )


def _add_up(bench: Bench, x: Tensor, dims: Sequence[int], result: Tensor) -> Tensor:
    bench.take(result)
    if not (x.dtype in HALVES and result.dtype == torch.float32) and not x.is_complex():
        x = bench.cast(x, result.dtype)
    _stage_sum(bench, x, dims)
    return result


def _stage_sum(bench: Bench, x: Tensor, dims: Sequence[int]) -> None:
    stage(bench, x, dims, accumulator(x.dtype).itemsize, 8 if x.dtype in HALVES else 4)


@kernel(aten.sum.dim_IntList, aten.mean.dim, aten.prod.dim_int, aten.nansum.default)
def _sum(bench: Bench, x: Tensor, dims: Any, *_: Any) -> Tensor:
    return _add_up(bench, x, _dims(x, dims), bench.stock())


@kernel(aten.sum.IntList_out)
def _sum_into(bench: Bench, x: Tensor, dims: Any, *_: Any) -> Any:
    _stage_sum(bench, x, _dims(x, dims))
    return bench.stock()


@kernel(aten.count_nonzero.dim_IntList)
def _count_nonzero(bench: Bench, x: Tensor, dims: list[int]) -> Tensor:
    dims = _dims(x, dims)
    return _add_up(bench, bench.like(x, torch.bool), dims, _reduced(x, dims, False, torch.int64))


@kernel(aten.linalg_vector_norm.default, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def _norm(bench: Bench, x: Tensor, order: Any, dims: Any, *_: Any) -> Tensor:
    return _add_up(bench, x, _dims(x, dims), bench.stock())


@kernel(aten.amax.default, aten.amin.default, aten.any.dim, aten.all.dim, aten.any.dims, aten.all.dims)
@kernel(aten.any.default, aten.all.default)
def _extreme(bench: Bench, x: Tensor, dims: Any = None, *_: Any) -> Tensor:
    result = bench.take(bench.stock())
    stage(bench, x, _dims(x, dims), result.itemsize)
    return result


@kernel(aten.max.default, aten.min.default)
def _extreme_of_all(bench: Bench, x: Tensor) -> Tensor:
    result = bench.take(blank((), x.dtype) if x.numel() else bench.stock())
    stage(bench, bench.dense(x), range(x.dim()), x.itemsize)
    return result


@kernel(aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim)
def _extreme_and_place(bench: Bench, x: Tensor, dim: int | None, keep: bool) -> Any:
    results = bench.stock()
    for each in results if isinstance(results, tuple) else [results]:
        bench.take(each)
    stage(bench, bench.dense(x) if dim is None else x, _dims(x, dim), state=16)
    return results


@kernel(aten.var.correction, aten.std.correction, aten.var_mean.correction, aten.std_mean.correction)
def _variance(bench: Bench, x: Tensor, dims: Any, correction: Any, keep: bool) -> Any:
    if not x.is_floating_point():
        return bench.stock()
    dims, count = _dims(x, dims), len(bench.operator._schema.returns)
    results = tuple(bench.take(_reduced(x, dims, keep, x.dtype)) for _ in range(count))
    stage(bench, x, dims, state=4 * accumulator(x.dtype).itemsize, unroll=2)
    return results if count > 1 else results[0]

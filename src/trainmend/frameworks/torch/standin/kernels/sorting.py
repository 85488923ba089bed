"""Sorts, selections of the largest, and running totals."""

from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import blank, ceil_div, dense_strides, fastest_first
from trainmend.frameworks.torch.standin.kernels.primitives import radix_sort, scan

aten = torch.ops.aten
_SORTED_IN_PLACE = 4096
# Up to so many rows, topk spreads a row over several blocks if it has at least so many elements.
_SPREAD = ((20, 20000), (40, 10000), (80, 8000), (199, 5000), (799, 3000), (4000, 800), (2**32, 400))


def _sort_into(bench: Bench, x: Tensor, dim: int, values: Tensor, indices: Tensor) -> None:
    length = x.size(dim)
    if length <= _SORTED_IN_PLACE:
        bench.scratch(8 * length)
        return
    order = fastest_first(x.shape, [x.stride()])
    strides = tuple(dense_strides(x.shape, sorted(order, key=lambda each: each != dim % x.dim())))
    copies = [
        bench.take(blank(x.shape, each.dtype, strides))
        for each in (x, values, indices)
        if each.stride() != strides
    ]
    count, rows = x.numel(), x.numel() // length
    if rows == 1 or length >= 1_000_000:
        copies.append(bench.buffer(8 * length))
        for _ in range(rows):
            radix_sort(bench, length, x.itemsize, 8)
    elif rows < 128:  # by value, and then by row
        copies += bench.buffer(8 * count), bench.buffer(8 * count)
        keys = bench.buffer(x.itemsize * count)
        radix_sort(bench, count, x.itemsize, 8)
        bench.give(keys)
        radix_sort(bench, count, 8, 0, (rows - 1).bit_length())
    else:
        copies.append(bench.buffer(8 * count))
        bench.scratch((x.itemsize + 8) * count + 255)
    bench.give(*reversed(copies))


@kernel(aten.sort.stable)
def _sort(bench: Bench, x: Tensor, stable: bool, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    values, indices = map(bench.take, bench.stock())
    if x.dim() and x.numel():
        _sort_into(bench, x, dim, values, indices)
    return values, indices


@kernel(aten.topk.default)
def _topk(bench: Bench, x: Tensor, k: int, dim: int, largest: bool, ordered: bool) -> tuple[Tensor, Tensor]:
    values, indices = map(bench.take, bench.stock())
    if not (x.dim() and values.numel()):
        return values, indices
    length, rows = x.size(dim), x.numel() // x.size(dim)
    with bench.contiguous(x):
        if length >= next(least for most, least in _SPREAD if rows <= most):
            each = min(max(ceil_div(x.numel(), bench.card.processors * 6 * 256), 4), 64)
            bench.scratch(rows * (24 + 4 * 256 + ceil_div(length, 256 * each) * (2 * 256 + 8)))
    if ordered and k > _SORTED_IN_PLACE:
        places, in_order = bench.like(indices), bench.like(values)
        _sort_into(bench, values, dim, in_order, places)
        bench.like(indices)
    return values, indices


@kernel(aten.cumsum.default, aten.cumprod.default)
def _running_total(bench: Bench, x: Tensor, dim: int, dtype: Any) -> Tensor:
    result = bench.take(bench.stock())
    if x.dim() and x.numel():
        bench.dense(bench.cast(x, result.dtype))
        if x.numel() == x.size(dim):
            scan(bench, x.numel(), result.itemsize)
    return result


@kernel(aten._logcumsumexp.default)
def _running_log_total(bench: Bench, x: Tensor, dim: int) -> Tensor:
    result = bench.empty(x.shape, x.dtype)
    bench.dense(x)
    return result


@kernel(aten.median.default, aten.nanmedian.default)
def _median(bench: Bench, x: Tensor) -> Tensor:
    with bench.contiguous(x):
        flat = blank((x.numel(),), x.dtype)
        values, indices = bench.like(flat), bench.like(flat, torch.int64)
        _sort_into(bench, flat, 0, values, indices)
        bench.give(indices)
    return bench.empty((), x.dtype)


@kernel(aten.multinomial.default)
def _multinomial(bench: Bench, weights: Tensor, count: int, replacement: bool, _: Any) -> Tensor:
    """Draws are the largest of the weights over noise; or, if they may repeat, found in running totals."""
    result = bench.take(bench.stock())
    for _ in range(3 if replacement and count > 1 else 1):
        bench.like(weights)
    return result

"""Reading and writing by index, and the gradients of embeddings."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import accumulator, blank, broadcast
from trainmend.frameworks.torch.standin.kernels.primitives import radix_sort, scan

aten = torch.ops.aten
_UNSORTED = 3072  # indices up to which an embedding's gradient is added up without a sort
_ROWS_PER_THREAD = 10
_MAX = 2  # embedding_bag's mode


def _prepare(bench: Bench, indices: Sequence[Tensor | None]) -> None:
    """The kernel takes indices that are on the card, long, and all alike in strides."""
    given = [each for each in indices if each is not None]
    shape = broadcast(*(each.shape for each in given))
    given = [each.expand(shape) for each in given]
    given = [each if each.is_meta else bench.like(each) for each in given]
    given = [bench.cast(each, torch.int64) for each in given]
    if len({each.stride() for each in given}) > 1:
        for each in given:
            bench.dense(each)


@kernel(aten.index.Tensor)
def _index(bench: Bench, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    result: Tensor = bench.stock()
    _prepare(bench, indices)
    return bench.take(result)


def _selected_shape(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[int], list[int], list[int]]:
    """The sizes before the indexed dimensions, those of the indices, and those after."""
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    shape = broadcast(*(each.shape for each in indices if each is not None))
    if dims[-1] - dims[0] < len(dims):
        return list(x.shape[: dims[0]]), shape, list(x.shape[dims[-1] + 1 :])
    return [], shape, [size for dim, size in enumerate(x.shape) if dim not in dims]


@kernel(aten._index_put_impl_.default)
def _index_put(
    bench: Bench, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool, _: bool
) -> Tensor:
    if len(indices) > x.dim():
        raise IndexError(f"too many indices for tensor of dimension {x.dim()} (got {len(indices)})")
    before, shape, after = _selected_shape(x, indices)
    whole, count = before + shape + after, math.prod(shape)
    if any(size not in (1, wanted) for size, wanted in zip(values.shape[::-1], whole[::-1], strict=False)):
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(values.shape)} "
            f"cannot be broadcast to indexing result of shape {whole}"
        )
    if not values.is_meta:
        values = bench.like(values)
    if not accumulate and not torch.are_deterministic_algorithms_enabled():
        _prepare(bench, indices)
        return x

    # Equal indices are brought together by a sort, so that no two threads add to one element.
    bench.dense(x)
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    for dim in dims:
        wrapped, scaled = bench.buffer(8 * count), bench.buffer(8 * count)
        bench.give(wrapped, *[scaled] * (dim != dims[0]))
    if values.numel() < math.prod(whole) or not values.is_contiguous():
        bench.empty(whole, values.dtype)
    if math.prod(whole):
        if dims[-1] - dims[0] >= len(dims):
            bench.empty(x.shape, x.dtype)
        _sort_places(bench, count, 8, (x.numel() - 1) // math.prod(after))
    return x


def _sort_places(bench: Bench, count: int, itemsize: int, largest: int) -> None:
    """Sorted indices, and where each one came from: both stay held."""
    for _ in range(2):
        bench.buffer(count * itemsize)
    places = bench.buffer(count * itemsize)
    radix_sort(bench, count, itemsize, itemsize, max(largest.bit_length(), 1))
    bench.give(places)


@kernel(aten.index_select.default)
def _index_select(bench: Bench, x: Tensor, dim: int, index: Tensor) -> Any:
    if not x.dim() or index.dim() > 1 or index.dtype not in (torch.int32, torch.int64):
        return bench.stock()
    shape = list(x.shape)
    shape[dim] = index.numel()
    return blank(shape, x.dtype)


@kernel(aten.index_fill_.int_Scalar, aten.index_fill_.int_Tensor)
def _index_fill(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    return x


@kernel(aten.masked_scatter_.default)
def _masked_scatter(bench: Bench, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    bench.dense(mask.expand(x.shape))
    bench.empty(x.shape, torch.int64)
    scan(bench, x.numel(), 8)
    bench.dense(source)
    return x


@kernel(aten.roll.default)
def _roll(bench: Bench, x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    """One dimension at a time, each from the last one's result."""
    result = x
    for _ in range(max(len(dims), 1)):
        with bench.contiguous(result):
            result = bench.empty(x.shape, x.dtype)
    return result


def _add_rows(bench: Bench, gradient: Tensor, indices: Tensor, rows: int, counted: bool) -> Tensor:
    """Sorted rows are added up in parts of ten at most, and the parts into the table's gradient."""
    count, itemsize, width = indices.numel(), indices.itemsize, gradient.size(-1)
    _sort_places(bench, count, itemsize, rows)
    if counted:
        bench.buffer(count * itemsize)
    result = bench.empty((rows, width), gradient.dtype)
    bench.buffer(count * itemsize)
    bench.buffer(8)
    keys = bench.buffer(count * itemsize)
    scan(bench, count, itemsize)
    bench.give(keys)
    distinct = min(count, rows)
    parts = count // _ROWS_PER_THREAD + distinct
    for _ in range(2):
        bench.buffer(distinct * itemsize)
    scan(bench, distinct, itemsize)
    bench.buffer(8)
    bench.buffer(parts * itemsize)
    bench.empty((parts, width), accumulator(gradient.dtype))
    return result


@kernel(aten.embedding_dense_backward.default)
def _embedding_backward(
    bench: Bench, gradient: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    bench.dense(indices)
    bench.dense(gradient)
    if indices.numel() <= _UNSORTED and not by_frequency:
        return bench.empty((rows, gradient.size(-1)), gradient.dtype)
    return _add_rows(bench, gradient, indices, rows, by_frequency)


@kernel(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    bench: Bench,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    closed: bool,
    padding: int,
) -> tuple[Tensor, ...]:
    shape = offsets.size(0) - closed, weight.size(1)
    sizes, bags = (bench.empty(each.shape, indices.dtype) for each in (offsets, indices))
    result = bench.empty(shape, weight.dtype)
    return result, bags, sizes, bench.empty(shape if mode == _MAX else (0,), indices.dtype)


@kernel(aten._embedding_bag_backward.default)
def _embedding_bag_backward(bench: Bench, gradient: Tensor, indices: Tensor, *args: Any) -> Any:
    rows, by_frequency, mode, sparse = args[4:8]
    if sparse:
        return bench.stock()
    bench.dense(gradient)
    if mode == _MAX or not indices.numel():
        return bench.empty((rows, gradient.size(1)), gradient.dtype)
    return _add_rows(bench, gradient, indices, rows, by_frequency)

"""Reading and writing by index."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import blank, broadcast
from trainmend.frameworks.torch.standin.kernels.primitives import scan, sort_places

aten = torch.ops.aten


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
        sort_places(bench, count, 8, max(((x.numel() - 1) // math.prod(after)).bit_length(), 1))
    return x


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


@kernel(aten.scatter_reduce.two)
def _scatter_reduce(
    bench: Bench, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, _: bool
) -> Tensor:
    result = bench.take(bench.stock())
    if how == "mean":  # ones are scattered too, to count what to divide by
        for like, dtype in ((source, None), (result, None), (result, torch.bool)):
            bench.like(like, dtype)
    return result

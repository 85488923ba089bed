"""Embeddings and bags of them. Their gradients are added up by sorting the indices."""

from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import HALVES, accumulator, ceil_div, round_up
from trainmend.frameworks.torch.standin.kernels.primitives import scan, sort_places

aten = torch.ops.aten
_UNSORTED = 3072  # indices up to which an embedding's gradient is added up without a sort
_ROWS_PER_THREAD = 10
_MAX = 2  # embedding_bag's mode


def _adds_atomically(bench: Bench, distinct: int, parts: int, width: int) -> bool:
    """A table with too few rows to fill the card has its parts added straight into its gradient."""
    if bench.operator is not aten.embedding_dense_backward.default or torch.__version__ < "2.11":
        return False
    threads = round_up(max(width, 1), 32)
    blocks = ceil_div(distinct * threads, min(threads, 1024))
    few = blocks < 4 * bench.card.processors and parts > 4 * blocks
    return few and not torch.are_deterministic_algorithms_enabled()


def _add_rows(bench: Bench, gradient: Tensor, indices: Tensor, rows: int, counted: bool) -> Tensor:
    """Sorted rows are added up in parts of ten at most, and the parts into the table's gradient."""
    count, itemsize, width = indices.numel(), indices.itemsize, gradient.size(-1)
    sort_places(bench, count, itemsize)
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
    if _adds_atomically(bench, distinct, parts, width):
        bench.buffer(parts * itemsize)
        if gradient.dtype in HALVES:
            bench.like(result, torch.float32)
    else:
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
    """Only for a dense gradient: a sparse one is made by other operators."""
    rows, by_frequency, mode = args[4:7]
    bench.dense(gradient)
    if mode == _MAX or not indices.numel():
        return bench.empty((rows, gradient.size(1)), gradient.dtype)
    return _add_rows(bench, gradient, indices, rows, by_frequency)

"""The fused attention kernels: cuDNN's, flash and memory-efficient. Tensors are batch, head, place, size."""

from typing import Any

import torch
from torch import Tensor

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import (
    HALVES,
    blank,
    ceil_div,
    dense_strides,
    round_up,
)
from trainmend.frameworks.torch.standin.kernels.reductions import stage

aten = torch.ops.aten
_CUDNN_BASE = 256


def _by_place(bench: Bench, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor that is stored as batch, place, head, size."""
    return bench.take(blank(shape, dtype, dense_strides(shape, (3, 1, 2, 0))))


def _check(query: Tensor, key: Tensor, value: Tensor) -> None:
    if query.size(3) != key.size(3) or key.size(2) != value.size(2):
        raise RuntimeError(f"query {query.shape}, key {key.shape} and value {value.shape} do not match")


@kernel(aten._scaled_dot_product_cudnn_attention.default)
def _cudnn(
    bench: Bench, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, training: bool, *_: Any
) -> tuple[Any, ...]:
    _check(query, key, value)
    if bias is not None:
        bias.expand(*query.shape[:3], key.size(2))
    seed, offset = bench.empty((), torch.int64), bench.empty((), torch.int64)
    shape = (*query.shape[:3], value.size(3))
    if shape == query.shape:
        result = bench.like(query)
    else:
        order = sorted(range(4), key=query.stride)
        result = bench.take(blank(shape, query.dtype, dense_strides(shape, order)))
    sums = bench.empty((*shape[:3], 1), torch.float32) if training else None
    bench.scratch(_CUDNN_BASE)
    return result, sums, None, None, query.size(2), key.size(2), seed, offset, None


@kernel(aten._scaled_dot_product_cudnn_attention_backward.default)
def _cudnn_backward(
    bench: Bench, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, result: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    gradients = tuple(bench.like(each) for each in (query, key, value))
    batch, heads, queries, size = query.shape
    workspace = _CUDNN_BASE + 4 * batch * heads * queries * (size + 1)
    if key.size(1) != heads:  # each head of a group gets gradients of its own, which are then added up
        workspace += (key.nbytes + value.nbytes) * heads // key.size(1)
    bench.scratch(workspace)
    return gradients


def _flash_splits(card: Card, tiles: int, key_blocks: int) -> int:
    """Into how many parts the keys are split when there are too few tiles to fill the card."""
    slots = 2 * card.processors
    if tiles >= 0.8 * slots:
        return 1
    use = {
        splits: tiles * splits / round_up(tiles * splits, slots)
        for splits in range(1, min(128, slots, key_blocks) + 1)
        if splits == 1 or ceil_div(key_blocks, splits) != ceil_div(key_blocks, splits - 1)
    }
    return next(splits for splits, share in use.items() if share >= 0.85 * max(use.values()))


@kernel(aten._scaled_dot_product_flash_attention.default)
def _flash(
    bench: Bench, query: Tensor, key: Tensor, value: Tensor, dropout: float, *_: Any
) -> tuple[Any, ...]:
    _check(query, key, value)
    batch, heads, queries, size = query.shape
    result, sums = bench.like(query), bench.empty((batch, heads, queries), torch.float32)
    block = 256 if size <= 64 else 128 if size <= 128 else 64
    splits = _flash_splits(bench.card, batch * heads * ceil_div(queries, 64), ceil_div(key.size(2), block))
    partial = []
    if splits > 1 and not dropout:
        partial = [bench.buffer(splits * sums.nbytes * width) for width in (1, _flash_size(size))]
    state, unused = bench.empty((2,), torch.uint64), bench.empty((), torch.uint64)
    bench.give(*partial)
    return result, sums, None, None, queries, key.size(2), state, unused, blank((0,), query.dtype)


def _flash_size(size: int) -> int:
    return round_up(size, 32) if size <= 192 else 256


@kernel(aten._scaled_dot_product_flash_attention_backward.default)
def _flash_backward(
    bench: Bench, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, result: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    bench.dense(gradient.transpose(1, 2))
    bench.dense(result.transpose(1, 2))
    gradients = tuple(bench.like(each) for each in (query, key, value))
    batch, heads, queries, size = query.shape
    rows = bench.buffer(4 * batch * heads * round_up(queries, 128))
    copies = (
        ceil_div(bench.card.processors, batch * heads) if torch.are_deterministic_algorithms_enabled() else 1
    )
    bench.buffer(copies * rows.nbytes * _flash_size(size))
    if key.size(1) != heads:
        bench.buffer(key.nbytes * heads // key.size(1))
        bench.buffer(value.nbytes * heads // key.size(1))
    return gradients


@kernel(aten._scaled_dot_product_efficient_attention.default)
def _efficient(
    bench: Bench, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, training: bool, *_: Any
) -> tuple[Tensor, ...]:
    _check(query, key, value)
    batch, heads, queries = query.shape[:3]
    result = _by_place(bench, (batch, heads, queries, value.size(3)), query.dtype)
    sums = bench.empty((batch, heads, round_up(queries, 32) * training), torch.float32)
    if query.dtype in HALVES and max(query.size(3), value.size(3)) > 128:
        bench.scratch(4 * result.numel())  # too wide to be added up in registers
    seed, offset = (torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))
    return result, sums, seed, offset


def _efficient_tile(card: Card, half: bool, size: int, dropout: bool) -> tuple[int, int]:
    """The queries and keys in a tile of the first backward kernel that fits the card's shared memory."""
    roomy = card.capability in ((8, 0), (9, 0), (10, 0))
    if size <= 64 or card.capability < (7, 0) or (not half and card.capability < (8, 0)):
        return 64, 64
    if half and size <= 96 and not dropout and card.capability in ((8, 6), (8, 9)):
        return 128, 64
    if half and size <= 128 and card.capability >= (8, 0):
        return (128, 128) if roomy else (64, 64)
    return (128, 64) if roomy or card.capability == (7, 0) else (64, 64)


@kernel(aten._scaled_dot_product_efficient_attention_backward.default)
def _efficient_backward(
    bench: Bench,
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: list[bool],
    *_: Any,
) -> tuple[Tensor | None, ...]:
    gradient = bench.dense(gradient.transpose(1, 2))
    gradients = [_by_place(bench, each.shape, each.dtype) for each in (query, key, value)]
    of_bias = None
    if bias is not None and wanted[3]:
        padded = bench.empty((*bias.shape[:3], round_up(bias.size(3), 16)), bias.dtype)
        of_bias = padded.as_strided(bias.shape, padded.stride())

    batch, heads, queries, size = query.shape
    half, widest = query.dtype in HALVES, max(size, value.size(3))
    down, across = _efficient_tile(bench.card, half, widest, bool(dropout))
    in_registers = half and widest <= down
    if half and (in_registers or bench.card.capability != (7, 0)):
        rows = bench.empty((batch, heads, queries), torch.float32)
    else:
        wide = [bench.like(gradient, torch.float32) for _ in range(2 * half)]
        product = bench.like(gradient, torch.float32)
        rows = bench.empty((batch, queries, heads), torch.float32)
        stage(bench, product, [3])
        turned = rows.transpose(1, 2)
        rows = bench.dense(turned)
        bench.give(*[turned] * (rows is not turned), product, *reversed(wide))

    floats = ceil_div(queries, down) * ceil_div(size, across) * (4 + down * across)
    if half and not in_registers:
        splits = max(1, min(ceil_div(key.size(2), across), 200 // (batch * heads)))
        floats += splits * across * (round_up(size, down) + round_up(value.size(3), down))
    bench.give(rows, bench.buffer(4 * batch * heads * floats))
    return *gradients, of_bias

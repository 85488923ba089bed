"""Losses that have kernels of their own."""

from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import blank, elementwise
from trainmend.frameworks.torch.standin.kernels.reductions import stage

aten = torch.ops.aten
_UNREDUCED = 0


def _reduce(bench: Bench, losses: Tensor) -> None:
    stage(bench, losses, range(losses.dim()))


@kernel(aten.mse_loss.default, aten.smooth_l1_loss.default)
def _distance(bench: Bench, x: Tensor, target: Tensor, reduction: int, *_: Any) -> Tensor:
    """Even a reduced loss lies on a block as large as the input, for as long as it lives."""
    result = bench.take(elementwise(torch.result_type(x, target), x, target))
    if reduction == _UNREDUCED:
        return result
    _reduce(bench, bench.like(result))
    return result.as_strided((), ())


@kernel(aten.binary_cross_entropy.default)
def _binary_cross_entropy(bench: Bench, x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    result = bench.like(x)
    if reduction == _UNREDUCED:
        return result
    bench.empty((), x.dtype)
    _reduce(bench, result)
    return result.as_strided((), ())


@kernel(aten.huber_loss.default)
def _huber(bench: Bench, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    losses = bench.like(x)
    if reduction == _UNREDUCED:
        return losses
    result = bench.empty((), x.dtype)
    _reduce(bench, losses)
    return result


@kernel(
    aten.mse_loss_backward.default, aten.smooth_l1_loss_backward.default, aten.huber_loss_backward.default
)
@kernel(aten.multi_margin_loss_backward.default, aten.multilabel_margin_loss_backward.default)
def _contiguous_backward(bench: Bench, gradient: Tensor, x: Tensor, *_: Any) -> Tensor:
    return blank(x.shape, x.dtype)


@kernel(aten.binary_cross_entropy_backward.default)
def _binary_cross_entropy_backward(bench: Bench, gradient: Tensor, x: Tensor, *_: Any) -> Tensor:
    return bench.like(x)


@kernel(aten.nll_loss2d_forward.default)
def _nll_2d(
    bench: Bench, x: Tensor, target: Tensor, weight: Any, reduction: int, _: int
) -> tuple[Tensor, Tensor]:
    if x.dim() != 4 or target.shape != (x.size(0), *x.shape[2:]):
        raise RuntimeError(
            f"input and target batch or spatial sizes don't match: "
            f"target {list(target.shape)}, input {list(x.shape)}"
        )
    if target.dtype != torch.int64:
        raise RuntimeError(f"expected scalar type Long but found {target.dtype}")
    total = bench.empty((), x.dtype)
    if reduction == _UNREDUCED:
        return bench.empty(target.shape, x.dtype), total
    result = bench.empty((), x.dtype)
    bench.dense(x)
    bench.dense(target)
    return result, total


@kernel(aten.nll_loss2d_backward.default)
def _nll_2d_backward(
    bench: Bench, gradient: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int, *_: Any
) -> Tensor:
    result = bench.empty(x.shape, x.dtype)
    if reduction != _UNREDUCED:
        bench.dense(target)
    return result


def _upload_lengths(bench: Bench, batch: int) -> None:
    for _ in ("of the targets", "of the inputs", "where each target starts"):
        bench.empty((batch,), torch.int64)


@kernel(aten._ctc_loss.default)
def _ctc(
    bench: Bench, x: Tensor, targets: Tensor, _: Any, lengths: list[int], *__: Any
) -> tuple[Tensor, Tensor]:
    time, batch = x.shape[:2]
    _upload_lengths(bench, batch)
    forward = bench.empty((batch, time, 2 * max(lengths) + 1), x.dtype)
    return bench.empty((batch,), x.dtype), forward


@kernel(aten._ctc_loss_backward.default)
def _ctc_backward(bench: Bench, gradient: Tensor, x: Tensor, *args: Any) -> Tensor:
    *_, forward, _blank, zero_infinity = args
    time, batch, labels = x.shape
    _upload_lengths(bench, batch)
    bench.like(forward)
    result = bench.empty(x.shape, x.dtype)
    if 2 * time + 24 * batch // 10 + 2 * labels // 10 > 450:  # a large problem is left to general kernels
        blanks = [bench.empty((batch, time, forward.size(2) // 2 + 1), x.dtype) for _ in range(2)]
        bench.give(*reversed(blanks))
        if zero_infinity:
            return bench.empty(x.shape, x.dtype)
    return result

"""Elementwise kernels whose meta kernels are written in Python. CUDA promotes dtypes without a copy."""

from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import (
    blank,
    broadcast,
    elementwise,
    suggested_layout,
)

aten = torch.ops.aten


@kernel(aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default, aten.relu_.default, aten.hardtanh_.default)
@kernel(aten.hardswish_.default, aten.normal_.default, aten.uniform_.default, aten.bernoulli_.float)
@kernel(aten.exponential_.default, aten.random_.default, aten.random_.to, getattr(aten.random_, "from"))
def _in_place(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    return x


@kernel(aten.masked_fill_.Scalar, aten.masked_fill_.Tensor)
def _masked_fill(bench: Bench, x: Tensor, mask: Tensor, value: Any) -> Any:
    return (
        x if mask.dtype == torch.bool and broadcast(x.shape, mask.shape) == list(x.shape) else bench.stock()
    )


@kernel(aten.relu.default, aten.hardswish.default, aten.hardswish_backward.default)
@kernel(aten.hardtanh_backward.default, aten._prelu_kernel.default)
@kernel(aten.silu_backward.default, aten.mish_backward.default)
def _same_dtype(bench: Bench, x: Tensor, *others: Any) -> Tensor:
    return elementwise(x.dtype, x, *others)


@kernel(aten.hardtanh.default, aten.flip.default)
def _same_layout(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    return bench.like(x)


@kernel(aten.isnan.default, aten.logical_not.default)
@kernel(aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default)
def _truth(bench: Bench, *operands: Tensor) -> Tensor:
    return elementwise(torch.bool, *operands)


@kernel(aten.abs.default)
def _abs(bench: Bench, x: Tensor) -> Tensor:
    result = bench.take(elementwise(x.dtype.to_real(), x))
    if x.is_complex():  # the kernel gives complex numbers, whose real parts are then copied
        bench.scratch(x.nbytes)
    return result


@kernel(aten.rsub.Tensor)
def _rsub(bench: Bench, x: Any, other: Any, alpha: Any) -> Tensor:
    return elementwise(torch.result_type(x, other), other, x)


@kernel(aten.floor_divide.default)
def _floor_divide(bench: Bench, x: Any, other: Any) -> Tensor:
    return elementwise(torch.result_type(x, other), x, other)


@kernel(aten.where.self)
def _where(bench: Bench, condition: Tensor, x: Tensor, other: Tensor) -> Any:
    if condition.dtype not in (torch.bool, torch.uint8):
        return bench.stock()
    dtype = torch.result_type(x, other)
    x, other = (bench.cast(each, dtype) if each.is_meta else each for each in (x, other))
    return elementwise(dtype, condition, x, other)


@kernel(aten.native_dropout.default)
def _dropout(bench: Bench, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    mask = bench.like(x, torch.bool)
    return bench.like(x), mask


@kernel(aten.native_dropout_backward.default)
def _dropout_backward(bench: Bench, gradient: Tensor, *_: Any) -> Tensor:
    return bench.empty(gradient.shape, gradient.dtype, suggested_layout(gradient))


@kernel(aten.fake_quantize_per_tensor_affine_cachemask.default)
@kernel(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
@kernel(aten.fake_quantize_per_channel_affine_cachemask.default)
def _fake_quantize(bench: Bench, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return bench.like(x), bench.like(x, torch.bool)


@kernel(aten.log_sigmoid_forward.default)
def _log_sigmoid(bench: Bench, x: Tensor) -> tuple[Tensor, Tensor]:
    return bench.like(x), blank((0,), x.dtype)  # only the CPU keeps a buffer for backward


@kernel(aten.log_sigmoid_backward.default)
def _log_sigmoid_backward(bench: Bench, gradient: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return bench.like(gradient)

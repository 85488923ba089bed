"""Matrix products: cuBLAS's workspaces, and the copies of operands whose strides it cannot take."""

import os
import re
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import blank, round_up
from trainmend.sizes import MIB

aten = torch.ops.aten
_KIB = 1024


def use_cublas(bench: Bench) -> None:
    pools = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    usual = 32 * MIB if bench.card.capability >= (9, 0) else 8 * MIB + 128 * _KIB
    bench.handle("cublas", sum(int(size) * int(count) for size, count in pools) * _KIB if pools else usual)


def _use_cublaslt(bench: Bench) -> None:
    size = os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")
    bench.handle("cublaslt", int(size) * _KIB if size.isdigit() else MIB)


def _has_a_leading_dimension(matrix: Tensor) -> bool:
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    return (
        (down == 1 and across >= max(1, rows))
        or (across == 1 and down >= max(1, columns))
        or (matrix.is_contiguous() and (matrix.dim() == 2 or 0 not in (down, across)))
        or (matrix.dim() == 2 and matrix.t().is_contiguous())
    )


def multiply(bench: Bench, result: Tensor, left: Tensor, right: Tensor, fused: bool = False) -> None:
    """The product of two matrices, or two batches of them, into a result that is there already."""
    if left.dtype != right.dtype:
        raise RuntimeError(
            f"expected mat1 and mat2 to have the same dtype, but got: {left.dtype} != {right.dtype}"
        )
    if result.numel() and left.size(-1):
        # cuBLAS is column-major, so it computes the transpose, from the right operand first.
        strided = [each for each in (result, right, left) if not _has_a_leading_dimension(each)]
        copies = [bench.empty(each.shape, each.dtype) for each in strided]
        use_cublas(bench)
        if fused:
            _use_cublaslt(bench)
        bench.give(*reversed(copies))


def _result(bench: Bench, target: Tensor) -> Tensor:
    result: Tensor = bench.stock()
    return result if result is target else bench.take(result)


@kernel(aten.mm.default, aten.bmm.default)
def _product(bench: Bench, left: Tensor, right: Tensor) -> Tensor:
    result = bench.take(bench.stock())
    multiply(bench, result, left, right)
    return result


@kernel(aten.addmm_.default, aten.baddbmm.default, aten.baddbmm_.default)
def _added_product(bench: Bench, addend: Tensor, left: Tensor, right: Tensor, *_: Any) -> Tensor:
    result = _result(bench, addend)
    multiply(bench, result, left, right)
    return result


@kernel(aten.addmm.default, aten._addmm_activation.default)
def _addmm(bench: Bench, bias: Tensor, left: Tensor, right: Tensor, beta: Any, *_: Any) -> Tensor:
    result = bench.take(bench.stock())
    is_row = bias.dim() > 0 and bias.numel() == bias.size(-1) == right.size(1) and bias.is_contiguous()
    fused = is_row and beta == 1 and min(right.shape) > 1 and not bias.is_complex()
    multiply(bench, result, left, right, fused)
    return result


@kernel(aten.addbmm.default)
def _addbmm(bench: Bench, addend: Tensor, left: Tensor, right: Tensor, *_: Any) -> Tensor:
    result = bench.take(bench.stock())
    for batch in range(left.size(0)):
        multiply(bench, result, left[batch], right[batch])
    return result


@kernel(aten.addmv.default, aten.addmv_.default)
def _addmv(bench: Bench, addend: Tensor, matrix: Tensor, vector: Tensor, *_: Any) -> Tensor:
    result = _result(bench, addend)
    if matrix.numel():
        if not vector.stride(0):
            bench.dense(vector)
        if not _has_a_leading_dimension(matrix):
            bench.dense(matrix)
        use_cublas(bench)
    return result


@kernel(aten.dot.default, aten.vdot.default)
def _dot(bench: Bench, left: Tensor, right: Tensor) -> Tensor:
    fits = left.dim() == 1 and (left.shape, left.dtype) == (right.shape, right.dtype)
    result = bench.take(blank((), left.dtype) if fits else bench.stock())
    use_cublas(bench)
    return result


@kernel(aten._grouped_mm.default)
def _grouped_product(
    bench: Bench, left: Tensor, right: Tensor, ends: Tensor | None, bias: Any, dtype: torch.dtype | None
) -> Tensor:
    """The experts of a mixture. Where the groups end changes no size, so it is never read."""
    if (ends is None) != (left.dim() == right.dim() == 3):
        raise RuntimeError("Have to provide offsets if there is a 2d matrix, or no offset if both are 3d")
    if 3 in (left.dim(), right.dim()) and left.size(-1) != right.size(-2):
        raise RuntimeError("contraction dimension of mat_a and mat_b must match")
    groups = [len(left if ends is None else ends)] * (left.dim() == right.dim())
    dtype, shape = dtype or left.dtype, [*groups, left.size(-2), right.size(-1)]
    row = round_up(shape[-1], 16 // dtype.itemsize)
    result = bench.take(blank(shape, dtype, [shape[-2] * row, row, 1][-len(shape) :]))
    if not (left.dtype == dtype == torch.bfloat16 and bench.card.capability[0] in (9, 10)):
        use_cublas(bench)  # CUTLASS has no kernel for it
    return result


@kernel(aten._cdist_backward.default)
def _distances_backward(
    bench: Bench, gradient: Tensor, x: Tensor, other: Tensor, p: float, *_: Any
) -> Tensor:
    """Each pair of points gets a gradient of its own, and these are then added up."""
    batch = gradient.shape[:-2]
    for each in (x, other):
        bench.dense(each.expand(*batch, -1, -1))
    bench.dense(gradient)
    result = bench.empty((*batch, *x.shape[-2:]), x.dtype)
    if p:
        bench.scratch(result.nbytes * other.size(-2))
    return result


@kernel(aten._pdist_backward.default)
def _own_distances_backward(bench: Bench, gradient: Tensor, x: Tensor, p: float, *_: Any) -> Tensor:
    result = bench.empty(x.shape, x.dtype)
    if p and gradient.numel():
        bench.scratch(result.nbytes * (len(x) - 1))
    return result

"""How TensorIterator orders dimensions, and so which strides the result of an elementwise kernel has."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

HALVES = (torch.float16, torch.bfloat16)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which kernels add up values of this one."""
    return torch.float32 if dtype in HALVES else dtype


def blank(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None) -> Tensor:
    """A meta tensor that has not been requested."""
    if strides is None:
        return torch.empty(shape, dtype=dtype, device="meta")
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def blank_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`empty_like`, whose own meta kernel is slow, and lays out tensors with gaps differently."""
    if tensor.is_contiguous():
        return blank(tensor.shape, dtype or tensor.dtype, tensor.stride())
    order = fastest_first(tensor.shape, [tensor.stride()])
    return blank(tensor.shape, dtype or tensor.dtype, dense_strides(tensor.shape, order))


def suggested_layout(tensor: Tensor) -> torch.memory_format:
    """`Tensor::suggest_memory_format`: channels last if the strides grow in that order."""
    if tensor.dim() not in _CHANNELS_LAST or not tensor.stride(1):
        return torch.contiguous_format
    least = tensor.stride(1)
    for dim in (1, *range(tensor.dim() - 1, 1, -1), 0):
        size, stride = tensor.size(dim), tensor.stride(dim)
        if not size or stride < least or (dim == 0 and least == tensor.stride(1)):
            return torch.contiguous_format
        least = stride * size
    return _CHANNELS_LAST[tensor.dim()]


def fastest_first(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """The dimensions by rising stride. The first operand that can tell two dimensions apart decides."""

    def slower(one: int, other: int) -> bool | None:
        for strides in operands:
            if strides[one] and strides[other]:
                if strides[one] != strides[other]:
                    return strides[one] > strides[other]
                if shape[one] > shape[other]:
                    return True
        return None

    order = list(reversed(range(len(shape))))
    for moving in range(1, len(order)):
        for before in reversed(range(moving)):
            if verdict := slower(order[before], order[moving]):
                order[before], order[moving], moving = order[moving], order[before], before
            elif verdict is not None:
                break
    return order


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for dim in order:
        strides[dim] = step
        step *= max(shape[dim], 1)
    return strides


def broadcast(*shapes: Sequence[int]) -> list[int]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(
                    f"The size of tensor a ({result[dim]}) must match the size of tensor b ({size}) "
                    f"at non-singleton dimension {dim}"
                )
    return result


def elementwise(dtype: torch.dtype, *operands: Any) -> Tensor:
    """The result of an elementwise kernel, not yet requested."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    shape = broadcast(*(each.shape for each in tensors))
    if all(each.is_contiguous() and list(each.shape) == shape for each in tensors):
        return blank(shape, dtype)
    strides = [
        [0] * (len(shape) - each.dim())
        + [
            stride if size == shape[dim] else 0
            for dim, size, stride in zip(range(-each.dim(), 0), each.shape, each.stride(), strict=True)
        ]
        for each in tensors
    ]
    return blank(shape, dtype, dense_strides(shape, fastest_first(shape, strides)))

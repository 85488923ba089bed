"""Kernels over lists of tensors: `_foreach_*` and the fused optimizers."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import accumulator, blank, blank_like, ceil_div

aten = torch.ops.aten
_CHUNK = 65536  # elements that one block works on
_UPDATES = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")


def list_model(op: OpOverload) -> Callable[..., Any] | None:
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or not name.startswith(_UPDATES) or op._overloadname.endswith("out"):
        return None
    return _in_place if name.endswith("_") else _mapped if name.startswith("_foreach_") else None


def _in_place(bench: Bench, *_: Any) -> None:
    return None


def _mapped(bench: Bench, tensors: Any, *others: Any) -> Any:
    """Lists that agree in shape and dtype give results like their tensors; the rest is left to PyTorch."""
    if "powsum" in bench.operator.name():
        return _norms(bench, tensors, *others)
    lists = [
        each for each in (tensors, *others) if isinstance(each, list) and each and isinstance(each[0], Tensor)
    ]
    kinds = [[(each.shape, each.dtype) for each in operand] for operand in lists]
    if (
        not lists
        or any(kind != kinds[0] for kind in kinds)
        or not all(x.is_floating_point() for x in lists[0])
    ):
        return bench.stock()
    return [blank_like(each) for each in lists[0]]


@kernel(aten._foreach_max.default)
def _maxima(bench: Bench, tensors: list[Tensor]) -> list[Tensor]:
    return [blank((), each.dtype) for each in tensors]


@kernel(aten._chunk_cat.out)
def _chunk_cat(bench: Bench, tensors: list[Tensor], dim: int, chunks: int, out: Tensor) -> Tensor:
    """FSDP packs gradients with it. CUDA pads and casts them on the way, where others make copies first."""
    width = sum(ceil_div(each.size(dim), chunks) * math.prod(each.shape[dim:][1:]) for each in tensors)
    return out.resize_(*tensors[0].shape[:dim], chunks, width)


@kernel(aten._foreach_norm.Scalar)
def _norms(bench: Bench, tensors: list[Tensor], order: Any, dtype: torch.dtype | None = None) -> Any:
    if any(not each.is_floating_point() for each in tensors):
        return bench.stock()
    chunks = max(ceil_div(each.numel(), _CHUNK) for each in tensors)
    bench.empty((len(tensors), chunks), accumulator(dtype or tensors[0].dtype))
    return [blank((), dtype or each.dtype) for each in tensors]

"""Composite operators, other than attention, whose C++ asks whether a tensor is on CUDA."""

from typing import Any

import torch
from torch import Tensor

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.choices import choice

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _softmax_by(fused: Any, x: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
    if (x.dtype, dtype) == (torch.float16, torch.float32):
        return fused(x, dim, True)
    return fused(x.to(dtype or x.dtype), dim, False)


@choice(aten.softmax.int)
def _softmax(card: Card, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    return _softmax_by(aten._softmax.default, x, dim, dtype)


@choice(aten.log_softmax.int)
def _log_softmax(card: Card, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    return _softmax_by(aten._log_softmax.default, x, dim, dtype)


@choice(aten.group_norm.default)
def _group_norm(card: Card, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Other devices keep channels last; CUDA's kernel takes a contiguous copy, which autograd then saves."""
    return aten.group_norm.default._op_dk(_COMPOSITE, x.contiguous(), *args, **kwargs)

"""Sparse tensors on the card: embeddings' gradients, and graphs' adjacency matrices.

Such a tensor is a few dense ones, so most of the CPU's kernels serve. Those that read data are replaced.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._library.utils import lookup_op

from trainmend.frameworks.torch.standin.device import plain_kernel

_C: Any = torch._C


def _like(sparse: Tensor, indices: Tensor, values: Tensor, coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, sparse.shape, check_invariants=False, is_coalesced=coalesced
    )


def _coalesce(sparse: Tensor) -> Tensor:
    """As if no index were repeated, which is the most that it can take."""
    indices, values = sparse._indices(), sparse._values()
    count = min(len(values), math.prod(sparse.shape[: sparse.sparse_dim()]))
    return _like(sparse, indices[:, :count].clone(), values.new_empty(count, *values.shape[1:]), True)


def _add(first: Tensor, second: Tensor, *, alpha: Any = 1) -> Tensor:
    if not first.is_sparse:
        return first.clone()
    indices = torch.cat([first._indices(), second._indices()], 1)
    return _like(first, indices, torch.cat([first._values(), second._values()]), False)


def _add_(first: Tensor, second: Tensor, *, alpha: Any = 1) -> Tensor:
    return first.copy_(_add(first, second)) if first.is_sparse else first


def _sparse_mask(dense: Tensor, mask: Tensor) -> Tensor:
    return _like(mask, mask._indices().clone(), dense.new_empty(mask._values().shape), mask.is_coalesced())


def _mm(first: Tensor, second: Tensor) -> Tensor:
    dense = [each for each in (first, second) if each.layout is torch.strided]
    if not dense:
        raise NotImplementedError("trainmend plan cannot size a product of two sparse matrices")
    return dense[0].new_empty(first.size(0), second.size(1))


_PRODUCTS: dict[str, Callable[..., Any]] = {
    "mm": _mm,
    "addmm": lambda bias, first, second, **_: _mm(first, second),
    "_to_dense": lambda sparse, *_: torch.empty(sparse.shape, dtype=sparse.dtype, device=sparse.device),
}
_COORDINATES: dict[str, Callable[..., Any]] = {
    **_PRODUCTS,
    "_coalesce": _coalesce,
    "sparse_mask": _sparse_mask,
    **dict.fromkeys(("add.Tensor", "sub.Tensor"), _add),
    **dict.fromkeys(("add_.Tensor", "sub_.Tensor"), _add_),
}
# These call only dense operators, on the indices and the values.
_SHARED = (
    "_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "empty.memory_format",
    "empty_like", "zeros_like", "clone", "copy_", "copy_sparse_to_sparse_", "zero_", "resize_as_sparse_",
    "sparse_resize_", "sparse_resize_and_clear_", "_indices", "_values", "indices", "values", "_nnz",
    "sparse_dim", "dense_dim", "_dimI", "_dimV", "is_coalesced", "_coalesced_", "neg", "neg_", "abs", "sqrt",
    "mul.Tensor", "mul_.Tensor", "mul.out", "div.Tensor", "div_.Tensor", "div.out", "pow.Tensor_Scalar",
)  # fmt: skip
_SHARED_COMPRESSED = (
    "empty.memory_format", "empty_like", "clone", "copy_", "resize_as_sparse_", "values", "_nnz",
    "sparse_dim", "dense_dim", "crow_indices", "col_indices", "ccol_indices", "row_indices",
)  # fmt: skip


def bag_backward(dense: Callable[..., Any]) -> Callable[..., Any]:
    """A sparse gradient is put together by other operators, in the same way on every device."""
    op = torch.ops.aten._embedding_bag_backward.default
    position = [argument.name for argument in op._schema.arguments].index("sparse")
    return lambda *args: (plain_kernel(op) if args[position] else dense)(*args)


def kernels() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Each with its operator's name and its dispatch key."""
    for layout, shared, own in (
        ("Sparse", _SHARED, _COORDINATES),
        ("SparseCsr", _SHARED_COMPRESSED, _PRODUCTS),
    ):
        on_host = _C.DispatchKeySet(_C._dispatch_key_parse(f"{layout}CPU"))
        for name in shared:
            redispatch = lookup_op(f"aten::{name}")._handle.redispatch_boxed
            yield name, f"{layout}PrivateUse1", functools.partial(redispatch, on_host)
        for name, kernel in own.items():
            yield name, f"{layout}PrivateUse1", kernel

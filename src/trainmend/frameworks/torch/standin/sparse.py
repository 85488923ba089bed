"""Sparse COO tensors on the card: embeddings' gradients, and graphs' adjacency matrices.

Such a tensor is a pair of dense ones, so most of the CPU's kernels serve. Those that read data are replaced.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C
KEY = "SparsePrivateUse1"
_HOST_KERNELS = _C.DispatchKeySet(_C.DispatchKey.SparseCPU)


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
    if first.is_sparse and second.is_sparse:
        raise NotImplementedError("trainmend plan cannot size a product of two sparse matrices")
    return (second if first.is_sparse else first).new_empty(first.size(0), second.size(1))


KERNELS: dict[str, Callable[..., Any]] = {
    "_coalesce": _coalesce,
    "sparse_mask": _sparse_mask,
    "mm": _mm,
    "addmm": lambda bias, first, second, **_: _mm(first, second),
    "_to_dense": lambda sparse, *_: sparse._values().new_empty(sparse.shape),
    **dict.fromkeys(("add.Tensor", "sub.Tensor"), _add),
    **dict.fromkeys(("add_.Tensor", "sub_.Tensor"), _add_),
}
# These call only dense operators, on the indices and the values.
SHARED = (
    "_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "empty.memory_format",
    "empty_like", "zeros_like", "clone", "copy_", "copy_sparse_to_sparse_", "zero_", "resize_as_sparse_",
    "sparse_resize_", "sparse_resize_and_clear_", "_indices", "_values", "indices", "values", "_nnz",
    "sparse_dim", "dense_dim", "_dimI", "_dimV", "is_coalesced", "_coalesced_", "neg", "neg_", "abs", "sqrt",
    "mul.Tensor", "mul_.Tensor", "mul.out", "div.Tensor", "div_.Tensor", "div.out", "pow.Tensor_Scalar",
)  # fmt: skip


def shared_kernel(op: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: op._handle.redispatch_boxed(_HOST_KERNELS, *args, **kwargs)

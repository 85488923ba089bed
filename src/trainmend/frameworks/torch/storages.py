"""Tensors as views of storages. The storage is what takes memory, so it is what we track."""

import ctypes
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

_ALIGNMENT = 64
set_data = torch._C.TensorBase.data.__set__  # type: ignore[attr-defined]


def _read_use_count(address: int) -> int:
    """Old CPU builds have no function for this. The count follows the object's pointer to its methods."""
    return ctypes.c_uint32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value


_use_count = getattr(torch._C, "_storage_Use_Count", _read_use_count)


class Geometry(NamedTuple):
    """How one tensor reads its storage."""

    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Geometry":
        return cls(tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())

    def on(self, storage: UntypedStorage) -> Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return tensor.set_(storage, self.offset, self.shape, self.stride)


def is_dense(tensor: Tensor) -> bool:
    """Whether the tensor is nothing but a geometry on a storage."""
    return not (
        tensor.layout is not torch.strided
        or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        or tensor.is_nested
        or tensor.is_quantized
        or tensor.is_meta
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor._is_zerotensor()
        or not torch._C._has_storage(tensor)
    )


def is_weight(tensor: Tensor) -> bool:
    base = tensor if tensor._base is None else tensor._base
    return isinstance(base, torch.nn.Parameter) or (base.requires_grad and base.is_leaf)


def covers_storage(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()


def flat(tensor: Tensor) -> Tensor:
    """A gapless tensor's elements, in the order of its memory."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


def tensors_on(storage: UntypedStorage) -> int:
    """How many tensors are views of the storage. Its Python object is a user too."""
    return int(_use_count(storage._cdata)) - 1


def as_bytes(storage: UntypedStorage) -> Tensor:
    return Geometry(torch.uint8, 0, (storage.nbytes(),), (1,)).on(storage)


def copy_of(storage: UntypedStorage) -> UntypedStorage:
    return as_bytes(storage).clone().untyped_storage()


def snapshot(tensor: Tensor) -> tuple[UntypedStorage, Geometry]:
    """A private copy of just the part of its storage that `tensor` reads.

    It sits at the same alignment, since a BLAS kernel's rounding can depend on that.
    """
    geometry = Geometry.of(tensor)
    span = 1 + sum((size - 1) * stride for size, stride in zip(geometry.shape, geometry.stride, strict=True))
    span = span if tensor.numel() else 0
    lead = torch._C.TensorBase.data_ptr(tensor) % _ALIGNMENT // tensor.element_size()
    copy = torch.empty(lead + span, dtype=tensor.dtype, device=tensor.device)
    copy[lead:] = geometry._replace(shape=(span,), stride=(1,)).on(tensor.untyped_storage())
    return copy.untyped_storage(), geometry._replace(offset=lead)


def checksum(storage: UntypedStorage) -> int:
    words, rest = divmod(storage.nbytes(), 8)
    total = int(Geometry(torch.int64, 0, (words,), (1,)).on(storage).sum())
    return total + int(as_bytes(storage)[-rest:].sum()) if rest else total

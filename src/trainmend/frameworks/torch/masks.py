"""A dropout mask on the CPU, noted as one bit an element. Drawing it again would take ten times as long."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.calls import Shortcut
from trainmend.frameworks.torch.storages import covers_storage, flat
from trainmend.sizes import KIB

_WORTHWHILE = 256 * KIB
_GATHER_BITS = 0x0102040810204080  # times eight bytes of 0 or 1, it has them as the bits of its top byte
_CHUNK = 1 << 20  # elements at a time, so that the temporaries stay small and in the cache


def shortcut_to(mask: Tensor) -> Shortcut | None:
    """`bernoulli_` has just filled it."""
    if not mask.is_cpu or mask.nbytes < _WORTHWHILE:
        return None
    if mask.numel() % 8 or not covers_storage(mask) or sys.byteorder != "little":
        return None
    bits = torch.empty(mask.numel() // 8, dtype=torch.uint8, device="cpu")
    for part, packed in zip(flat(mask).split(_CHUNK), bits.split(_CHUNK // 8), strict=True):
        words = part.to(torch.bool, copy=True).view(torch.int64)
        packed.copy_(words.mul_(_GATHER_BITS).bitwise_right_shift_(56).bitwise_and_(255))
    return Shortcut(functools.partial(_unpack, bits), 0.12)


def _unpack(bits: Tensor, mask: Tensor, *_: Any, **__: Any) -> Tensor:
    octets = _octets(mask.dtype)
    for part, packed in zip(flat(mask).split(_CHUNK), bits.split(_CHUNK // 8), strict=True):
        torch.index_select(octets, 0, packed.int(), out=part.view(-1, 8))
    return mask


@functools.cache
def _octets(dtype: torch.dtype) -> Tensor:
    rows = [[byte >> bit & 1 for bit in range(8)] for byte in range(256)]
    return torch.tensor(rows, dtype=dtype, device="cpu")

"""Gets a loss's value to the host, without waiting for the card."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from trainmend.lookout.background import in_forked_children
from trainmend.lookout.steps.losses import MOST_UNDER_WAY, Arrival

_C: Any = torch._C
_UNSET = ctypes.c_float(-1.2345678e37).value
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def readable(tensor: object) -> Tensor | None:
    """The tensor that holds its values, if they can be read without running anyone's code."""
    if type(tensor) is not Tensor:
        tensor = getattr(tensor, "_local_tensor", tensor)  # of a DTensor
        if not isinstance(tensor, Tensor) or type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
            return None
    if not tensor.is_floating_point() or tensor.is_meta or _C._are_functorch_transforms_active():
        return None
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    return tensor


class Pigeonholes:
    """Pinned memory that the card writes to when it gets there. Looking into it is no call to CUDA."""

    def __init__(self) -> None:
        self._holes: tuple[Tensor, ...] = ()
        self._cells: Any = None
        self._next = 0
        self._inherited: list[object] = []
        in_forked_children(self._start_over)

    def send(self, loss: Tensor) -> Arrival:
        if not self._holes:
            memory = torch.empty(MOST_UNDER_WAY, dtype=torch.float32, device="cpu", pin_memory=True)
            self._cells = (ctypes.c_float * MOST_UNDER_WAY).from_address(_C.TensorBase.data_ptr(memory))
            self._holes = memory.unbind()
        cells, index = self._cells, self._next
        self._next = (index + 1) % MOST_UNDER_WAY
        cells[index] = _UNSET
        loss = loss.detach()
        self._holes[index].copy_(loss.reshape(()) if loss.ndim else loss, non_blocking=True)
        return lambda: None if (value := cells[index]) == _UNSET else value

    def _start_over(self) -> None:
        self._inherited.append(self._holes)  # to free it would be a call to the parent's CUDA
        self._holes = ()

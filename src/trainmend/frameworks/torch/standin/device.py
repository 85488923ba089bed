"""The stand-in device: PyTorch's spare backend, whose tensors have addresses but no memory behind them."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, UntypedStorage

T = TypeVar("T")
NAME = "standin"
HOST, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CARD = torch.device("privateuseone", 0)
_C: Any = torch._C
_PLAIN_KERNELS = _C.DispatchKeySet(_C.DispatchKey.CPU)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_ADDRESS_SPACE = 1 << 40  # for each storage, and above any address that a process can map
_numbers = itertools.count(1 << 17)
_interrupted = threading.local()


class Layout(NamedTuple):
    """How a tensor lies on its storage."""

    shape: Sequence[int]
    stride: Sequence[int]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.shape, tensor.stride(), int(tensor.storage_offset()), tensor.dtype)

    def on(self, storage: UntypedStorage) -> Tensor:
        if storage.device == HOST:
            return self.move(torch.empty(0, dtype=self.dtype, device=HOST), storage)
        return self.move(_C._acc.create_empty_tensor((0,), self.dtype), storage)

    def move(self, tensor: Tensor, storage: UntypedStorage) -> Tensor:
        _set_storage(_PLAIN_KERNELS, tensor, storage, self.offset, self.shape, self.stride)
        return tensor


def register() -> None:
    """This cannot be undone, which is why a dry run has a process of its own."""

    class Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
        def type_(self) -> Any:
            # C++ destructors call this while an exception leaves backward, and would abort the process
            # if it were still pending. A call into C turns it into the cause of a SystemError.
            try:
                int.__call__()
            except SystemError as error:
                _interrupted.error = error.__cause__
            return kind

    kind = _C._autograd.DeviceType.PrivateUse1
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, device_guard=Guard())


def with_its_errors(engine: Callable[[], T]) -> T:
    """Run the autograd engine, and raise the exception that the device's guard had to take from it."""
    try:
        return engine()
    finally:
        if (error := vars(_interrupted).pop("error", None)) is not None:
            raise error from None


def new_storage(size: int) -> UntypedStorage:
    address = next(_numbers) * _ADDRESS_SPACE if size else 0
    storage: UntypedStorage = _C._construct_storage_from_data_pointer(address, CARD, size)
    return storage


def plain_kernel(op: Any) -> Callable[..., Any]:
    """The CPU's kernel for a view, which reads no data and so serves any device."""
    redispatch = op._handle.redispatch_boxed
    return lambda *args, **kwargs: redispatch(_PLAIN_KERNELS, *args, **kwargs)


def on_card(tensor: Tensor) -> bool:
    with _C.DisableTorchFunction():
        return tensor.device == CARD


def map_tensors(function: Callable[[Any], Any], tree: Any, leaf: type = Tensor) -> Any:
    """For an operator's arguments and results, which nest only in lists, tuples and keywords."""
    if isinstance(tree, leaf):
        return function(tree)
    if type(tree) is list:
        return [map_tensors(function, item, leaf) for item in tree]
    if type(tree) is tuple:
        return tuple([map_tensors(function, item, leaf) for item in tree])
    if type(tree) is dict:
        return {name: map_tensors(function, item, leaf) for name, item in tree.items()}
    return tree

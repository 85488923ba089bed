"""The script says "cuda" and sees "cuda", while PyTorch is given the stand-in."""

import threading
from collections.abc import Callable
from types import MethodWrapperType
from typing import Any

import torch
import torch.utils._device
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from trainmend.frameworks.torch.standin import hollow, transfers
from trainmend.frameworks.torch.standin.device import CARD, CUDA, NAME
from trainmend.frameworks.torch.standin.host import FACTORIES, OnTheHost, any_hollow, makes_a_large_tensor
from trainmend.frameworks.torch.standin.ledger import memory_of

_C: Any = torch._C
_ANSWERS = {_C.TensorBase.device.__get__: CUDA, _C.TensorBase.is_cuda.__get__: True}
_ONLY_LOOK = {
    Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.is_floating_point, Tensor.is_complex,
    Tensor.__len__, Tensor.__hash__, Tensor.element_size, Tensor.is_contiguous, torch.is_complex,
}  # fmt: skip


def renamed(device: Any) -> Any:
    if type(device) is int or (isinstance(device, str) and device.startswith("cuda")):
        return CARD
    return CARD if type(device) is torch.device and device.type == "cuda" else device


class Renaming(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if type(function) is MethodWrapperType:  # an attribute
            if function in _ANSWERS and _device_of(args[0]) == CARD:
                return _ANSWERS[function]
            return function(*args)
        if kwargs is None:
            kwargs = {}
        if function in _ONLY_LOOK:
            return function(*args, **kwargs)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": renamed(kwargs["device"])}
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        if function in FACTORIES:
            on_host = kwargs.get("device") != CARD and makes_a_large_tensor(function, args, kwargs)
        else:
            with _C.DisableTorchFunction():
                on_host = any_hollow(args) or any_hollow(kwargs.values())
            function = _REPLACEMENTS.get(function, function)
        if on_host:
            with OnTheHost():
                return function(*args, **kwargs)
        return function(*args, **kwargs)


def _device_of(tensor: Tensor) -> torch.device:
    with _C.DisableTorchFunction():
        return tensor.device


def _to(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return Tensor.to(tensor, *([renamed(args[0]), *args[1:]] if args else ()), **kwargs)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    return tensor.to(CARD, **kwargs)


def _type(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        return Tensor.type(tensor).replace(NAME, "cuda")
    if getattr(dtype, "is_cuda", False):
        return tensor.to(CARD, dtype.dtype)
    if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
        return tensor.to(CARD, getattr(torch, dtype.removeprefix("torch.cuda.")).dtype)
    return Tensor.type(tensor, dtype, *args, **kwargs)


def _deepcopy(tensor: Tensor, memo: dict[int, Any]) -> Any:
    if memory_of(tensor) is None or type(tensor) is not Tensor or not tensor.is_leaf:
        return Tensor.__deepcopy__(tensor, memo)
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _reading(function: Callable[..., Any], on_card_too: bool) -> Callable[..., Any]:
    def read(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if memory_of(tensor) and (tensor.is_cpu or on_card_too or kwargs.get("force")):
            with _C._DisableTorchDispatch():
                tensor = hollow.readable(tensor)
        elif tensor.device == CARD and not on_card_too:
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return function(tensor, *args, **kwargs)

    return read


def _repr(tensor: Tensor, **kwargs: Any) -> str:
    if memory_of(tensor) and tensor.numel() > 1000:
        return f"tensor(..., size={tuple(tensor.shape)})"
    return str(_reading(Tensor.__repr__, True)(tensor, **kwargs))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.type: _type,
    Tensor.pin_memory: lambda tensor, *args, **kwargs: tensor,
    Tensor.share_memory_: lambda tensor: tensor,
    Tensor.__deepcopy__: _deepcopy,
    Tensor.__repr__: _repr,
    Tensor.tolist: _reading(Tensor.tolist, True),
    Tensor.numpy: _reading(Tensor.numpy, False),
    Tensor.__array__: _reading(Tensor.__array__, False),
}


def install() -> None:
    _rename_default_device()
    _rename_storages()
    Tensor.record_stream = lambda tensor, stream: None  # type: ignore[method-assign, assignment]
    begin = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def begin_renaming(thread: threading.Thread) -> None:
        with Renaming():
            begin(thread)

    threading.Thread._bootstrap_inner = begin_renaming  # type: ignore[attr-defined]


def _rename_default_device() -> None:
    """Its mode sits below ours."""
    context = torch.utils._device.DeviceContext
    factories = torch.utils._device._device_constructors()

    def with_default(self: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in factories and (kwargs or {}).get("device") is None:
            kwargs = {**(kwargs or {}), "device": renamed(self.device)}
        return function(*args, **(kwargs or {}))

    context.__torch_function__ = with_default  # type: ignore[method-assign]


def _rename_storages() -> None:
    base, owner = _C.StorageBase, UntypedStorage
    from_file = base.from_file

    def resize_(storage: Any, size: int) -> Any:
        if base.device.__get__(storage) == CARD and hasattr(storage, "dry"):
            transfers.resize_storage(storage, size)
            return storage
        return base.resize_(storage, size)

    def size(storage: Any) -> int:
        memory = getattr(storage, "dry", None)
        return int(memory.cell.size if memory else base.nbytes(storage))

    def mapped(*args: Any, **kwargs: Any) -> Any:
        hollow.note_file(storage := from_file(*args, **kwargs))
        return storage

    for name, function in (("resize_", resize_), ("size", size), ("from_file", staticmethod(mapped))):
        setattr(owner, name, function)
    typed: Any = torch.storage.TypedStorage  # by which the first FSDP asks whether it has freed one
    typed._size = lambda storage: size(storage._untyped_storage) // storage._element_size()

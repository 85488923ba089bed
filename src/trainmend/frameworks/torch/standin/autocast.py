"""CUDA's autocast on the stand-in device. Its own kernels, which every build has, are asked what to cast."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._library.utils import lookup_op
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.standin.device import CARD, CUDA, HOST, NAME, map_tensors
from trainmend.frameworks.torch.standin.dispatch import library
from trainmend.frameworks.torch.standin.ledger import books

_C: Any = torch._C
_Key = _C.DispatchKey
_policies: dict[Any, "_Reached"] = {}
_cast_weights: dict[int, tuple[Tensor, Tensor]] = {}
_covered: set[str] = set()


class _Shell(Tensor):
    """A dtype and a device."""

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented

    @classmethod
    def of(cls, dtype: torch.dtype, device: torch.device) -> Tensor:
        return Tensor._make_wrapper_subclass(cls, (1,), dtype=dtype, device=device)


class _Reached(Exception):
    """The call that autocast makes once it has cast the arguments."""

    def __init__(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
        self.op, self.arguments, self.keywords = op, args, kwargs
        self.dtypes = [tensor.dtype for tensor in tensors_in((args, list(kwargs.values())))]


class _Asking(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.to.dtype:
            return _Shell.of(args[1], CUDA)
        raise _Reached(op, args, kwargs or {})


def register() -> None:
    enable, clear = torch.set_autocast_enabled, torch.clear_autocast_cache

    def set_autocast_enabled(*args: Any) -> None:
        enable(*(["cuda", *args[1:]] if args[0] == NAME else args))
        enable(NAME, torch.is_autocast_enabled("cuda"))
        if torch.is_autocast_enabled("cuda"):
            _cover_operators()

    def clear_autocast_cache() -> None:
        _cast_weights.clear()
        clear()

    vars(torch).update(set_autocast_enabled=set_autocast_enabled, clear_autocast_cache=clear_autocast_cache)
    library("_").fallback("AutocastPrivateUse1", torch.library.fallthrough_kernel, False)


def _cover_operators() -> None:
    """Libraries such as torchvision add their own as they are imported."""
    for name in set(_C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")) - _covered:
        _covered.add(name)
        if name.startswith("aten::") and name != "aten::_cudnn_rnn":
            kernel = functools.partial(_cast_and_call, lookup_op(name))
        elif name.startswith("torchvision::"):
            kernel = functools.partial(_call_in_full_precision, lookup_op(name))
        else:
            continue
        library(name.partition("::")[0]).impl(name, "AutocastPrivateUse1", kernel, False)


def _cast_and_call(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with _C.DisableTorchFunction(), _C._SetExcludeDispatchKeyGuard(_Key.AutocastPrivateUse1, True):
        low = torch.get_autocast_dtype("cuda")
        books.ledger.recording.mixed_precision = True
        given = (*args, *kwargs.values())
        kinds = [(tensor.dtype, tensor.is_cpu) for tensor in tensors_in(given)]
        key = id(op), low, len(args), *kwargs, *kinds, *[each for each in given if type(each) is torch.dtype]
        if (reached := _policies.get(key)) is None:
            reached = _policies[key] = _ask(op, args, kwargs)
        dtypes = iter(reached.dtypes)
        tensors = tensors_in(given)
        wanted = [next(dtypes) for _ in tensors]
        # C++ casts the arguments from last to first.
        casts = [_cast(tensor, dtype, low) for tensor, dtype in zip(tensors[::-1], wanted[::-1], strict=True)]
        args, kwargs = map_tensors(lambda _: casts.pop(), (args, kwargs))
        return reached.op(*args, *reached.arguments[len(args) :], **{**reached.keywords, **kwargs})


def _ask(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> _Reached:
    args, kwargs = map_tensors(
        lambda each: _Shell.of(each.dtype, CUDA if each.device == CARD else HOST), (args, kwargs)
    )
    try:  # inference mode keeps a composite operator whole, and needs no guard for the device
        with torch.inference_mode(), _C._SetExcludeDispatchKeyGuard(_Key.AutocastCUDA, False), _Asking():
            op(*args, **kwargs)
    except _Reached as reached:
        return reached.with_traceback(None)
    raise AssertionError(f"autocast did not call {op}")


def _cast(tensor: Tensor, dtype: torch.dtype, low: torch.dtype) -> Tensor:
    if tensor.dtype is dtype:
        return tensor
    is_weight = (
        tensor.dtype is torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    )
    if (
        not (is_weight and dtype is low and torch.is_autocast_cache_enabled())
        or torch.is_inference_mode_enabled()
    ):
        return tensor.to(dtype)
    if id(tensor) not in _cast_weights:
        with torch.enable_grad():  # it may be used again outside `no_grad`
            _cast_weights[id(tensor)] = tensor, tensor.to(dtype)
    return _cast_weights[id(tensor)][1]


def _call_in_full_precision(op: OpOverload, *args: Any) -> Any:
    with _C.DisableTorchFunction(), _C._SetExcludeDispatchKeyGuard(_Key.AutocastPrivateUse1, True):
        result = op(*map_tensors(lambda each: each.float() if each.is_floating_point() else each, args))
        return map_tensors(lambda each: each.to(args[0].dtype) if each.is_floating_point() else each, result)

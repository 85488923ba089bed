"""Gives the stand-in device a kernel wherever CUDA has one.

Composite operators keep their own C++ bodies, so their temporaries are the real ones. A dispatch mode would
be simpler, but its presence makes PyTorch work out of place where it otherwise works in place.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._library.utils import lookup_op
from torch._ops import OpOverload

from trainmend.frameworks.torch.standin import selections, sparse, transfers
from trainmend.frameworks.torch.standin.device import CARD, plain_kernel
from trainmend.frameworks.torch.standin.execution import execute
from trainmend.frameworks.torch.standin.kernels.bench import MODELS
from trainmend.frameworks.torch.standin.kernels.choices import CHOICES
from trainmend.frameworks.torch.standin.ledger import books

_C: Any = torch._C
_VIEWS = (
    "as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
    "set_.source_Storage_storage_offset", "set_.source_Storage", "set_.source_Tensor", "is_set_to",
)  # fmt: skip
_NUMBERS = (int, float, bool, complex)
_SIZED_BY_VALUES = ("unique", "bincount", "repeat_interleave", "nms")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


_OWN: dict[str, Callable[..., Any]] = {
    "_to_copy": transfers.to_copy,
    "copy_": transfers.copy_,
    "resize_": transfers.resize_,
    "set_": lambda tensor: tensor.set_(tensor.new_empty(0)),
    "_local_scalar_dense": selections.item,
    "equal": selections.equal,
    "nonzero": selections.nonzero,
    "masked_select": selections.masked_select,
    "index.Tensor": selections.index,
    "_index_put_impl_": selections.index_put,
    "_assert_async": _nothing,
    "_assert_async.msg": _nothing,
    "_linalg_check_errors": _nothing,
    "_amp_foreach_non_finite_check_and_unscale_": _nothing,  # GradScaler finds no overflow
    "_amp_update_scale_": lambda scale, *_: scale,
}
_libraries: list[torch.library.Library] = []  # their kernels go when they do


def library(namespace: str) -> Any:
    """The C++ library itself: its Python wrapper spends longer checking a kernel than registering it."""
    _libraries.append(torch.library.Library(namespace, "IMPL"))
    return _libraries[-1].m


def register() -> None:
    aten = library("aten")
    kernels: dict[str, Callable[..., Any]] = {name: _lazy_kernel(name) for name in _with_cuda_kernels()}
    kernels.update({name: plain_kernel(lookup_op(f"aten::{name}")) for name in _VIEWS})
    kernels.update({name: _unseen(function) for name, function in _OWN.items()})
    kernels["_embedding_bag_backward"] = sparse.bag_backward(kernels["_embedding_bag_backward"])
    for name, function in kernels.items():
        aten.impl(name, "PrivateUse1", function, False)
    library("_").fallback("PrivateUse1", _fallback, False)
    for name, key, function in sparse.kernels():
        aten.impl(name, key, _unseen(function), False)

    for op, choose in CHOICES.items():
        # Under inference_mode the first key is skipped, and the second is reached instead.
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            if key == "AutogradPrivateUse1" or op.name().removeprefix("aten::") not in kernels:
                aten.impl(op.name(), key, _unseen(functools.partial(_choose, choose)), False)
    # Without this, `Module.to` unties weights and `weight.data = weight.data.cuda()` fails.
    aten.impl("_has_compatible_shallow_copy_type", "AutogradPrivateUse1", _unseen(_are_plain), False)
    # Code that runs inside a tensor subclass's handler is beyond the renaming of devices.
    for name in ("empty.memory_format", "empty_strided"):
        aten.impl(name, "CUDA", _on_the_card(lookup_op(f"aten::{name}")), False)


def _with_cuda_kernels() -> set[str]:
    """A CPU build does not list them, but they are nearly those that have a kernel for the CPU."""
    registered = _C._dispatch_get_registrations_for_dispatch_key
    batched = [name for name in registered("CompositeExplicitAutograd") if "::_foreach_" in name]
    names = {*registered("CPU"), *batched, *(op.name() for op in MODELS)}
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _lazy_kernel(name: str) -> Callable[..., Any]:
    op: OpOverload | None = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal op
        if op is None:
            op = lookup_op(f"aten::{name}")
        with _C.DisableTorchFunction():
            return _run(op, args, kwargs)

    return kernel


def _fallback(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    coverage = books.ledger.recording.coverage
    foreign = op.namespace not in ("aten", "trainmend", "torchvision") and "c10d" not in op.namespace
    if foreign and op.name() not in coverage.unknown_operators:
        coverage.unknown_operators += (op.name(),)
    with _C.DisableTorchFunction():
        return _run(op, args, kwargs)


_habits: dict[int, tuple[bool, list[int]]] = {}


def _unwrapped_at(op: OpOverload) -> list[int]:
    """Where a tensor made of a number reaches Python as that number, and would not be taken back."""
    if _C._should_allow_numbers_as_tensors(op._opname):
        return []
    positional = [each for each in op._schema.arguments if not each.kwarg_only]
    return [at for at, each in enumerate(positional) if isinstance(each.type, torch.TensorType)]


def _run(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    if (habits := _habits.get(id(op))) is None:
        habits = _habits[id(op)] = any(part in op.name() for part in _SIZED_BY_VALUES), _unwrapped_at(op)
    for_real, unwrapped = habits
    if unwrapped and any(type(args[at]) in _NUMBERS for at in unwrapped):
        args = [
            torch.tensor(x) if at in unwrapped and type(x) in _NUMBERS else x for at, x in enumerate(args)
        ]
    if not for_real:
        try:
            return execute(op, args, kwargs)
        except (NotImplementedError, RuntimeError) as error:
            lacks_meta_kernel = isinstance(error, NotImplementedError) or "fake impl" in str(error)
            if not (lacks_meta_kernel and op.has_kernel_for_dispatch_key(_C.DispatchKey.CPU)):
                raise
    return selections.on_the_host(op, args, kwargs)


def _unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _C.DisableTorchFunction():
            return function(*args, **kwargs)

    return kernel


def _choose(choose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return choose(books.ledger.card, *args, **kwargs)


def _are_plain(first: Tensor, second: Tensor) -> bool:
    has_handler = [_C._dispatch_keys(each).has(_C.DispatchKey.Python) for each in (first, second)]
    return first.is_meta == second.is_meta and first.layout == second.layout and len(set(has_handler)) == 1


def _on_the_card(op: OpOverload) -> Callable[..., Any]:
    return lambda *args, **kwargs: op(*args, **{**kwargs, "device": CARD})

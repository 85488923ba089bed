"""The results of PyTorch's own meta kernels, by the quickest and most exact route.

Python references shadow most of the C++ meta functions. They are slow, import sympy and dynamo, and differ
from CUDA in strides and in the wording of errors. A structured operator's C++ meta function can still be
reached: its CompositeExplicitAutogradNonFunctional kernel runs it, and then calls the `out` overload.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

_STRUCTURED = torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional


class _SkipComputing(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports dynamo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if names := out_arguments(op):
            return kwargs[names[0]] if len(names) == 1 else tuple(kwargs[name] for name in names)
        return op(*args, **(kwargs or {}))


@functools.cache
def out_arguments(op: OpOverload) -> tuple[str, ...]:
    return tuple(each.name for each in op._schema.arguments if each.is_out)


@functools.cache
def is_structured(op: OpOverload) -> bool:
    # Copies of views, and a few composites, have such a kernel too, but none for the CPU.
    return op.namespace == "aten" and all(
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
        for key in (_STRUCTURED, torch._C.DispatchKey.CPU)
    )


def stock(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not is_structured(op):
        return op(*args, **kwargs)
    with _SkipComputing():
        return op._op_dk(_STRUCTURED, *args, **kwargs)

"""Operators on the host that touch a hollow tensor, or would make a large one. The rest never come here."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from trainmend.frameworks.torch.operators import PLAIN_TENSORS, tensors_in, traits_of
from trainmend.frameworks.torch.standin import hollow, transfers
from trainmend.frameworks.torch.standin.contents import Cell
from trainmend.frameworks.torch.standin.device import HOST, map_tensors
from trainmend.frameworks.torch.standin.execution import execute
from trainmend.frameworks.torch.standin.ledger import memory_of

aten = torch.ops.aten
_HUGE = 1 << 24
# The elements from which each of these makes a hollow tensor. Zeros are mostly there to be filled in.
FACTORIES: dict[Any, int] = {
    **dict.fromkeys([torch.empty, torch.rand, torch.randn], hollow.FEWEST_FLOATS),
    **dict.fromkeys([torch.zeros, torch.ones], _HUGE),
    torch.randint: hollow.FEWEST_INTEGERS,
}
_NEED_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


def makes_a_large_tensor(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    shape = kwargs.get("size") or next((each for each in args if isinstance(each, (tuple, list))), args)
    whole_numbers = all(type(size) is int for size in shape)
    return whole_numbers and "out" not in kwargs and math.prod(shape) >= FACTORIES[function]


def any_hollow(values: Any) -> bool:
    for value in values:
        kind = type(value)
        if kind in PLAIN_TENSORS:
            if value.is_cpu and hollow.is_hollow(value):
                return True
        elif (kind is list or kind is tuple) and value and type(value[0]) is not int and any_hollow(value):
            return True
    return False


class OnTheHost(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return _run(op, args, kwargs or {}) if not types else NotImplemented


def _run(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    traits, inputs = traits_of(op), tensors_in((args, list(kwargs.values())))
    elsewhere = (kwargs.get("device") or HOST) != HOST or not all(tensor.is_cpu for tensor in inputs)
    needs_values = any(tag in op.tags for tag in _NEED_VALUES) and not _indexes_without_masks(op, inputs)
    if elsewhere or (traits.passive and not needs_values) or traits.name == "set_":
        return op(*args, **kwargs)
    if inputs and not any_hollow(inputs):
        return op(*args, **kwargs)
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        with OnTheHost():  # it arrives whole under inference_mode
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    if op is aten._to_copy.default:
        return transfers.to_copy(*args, **kwargs)
    if traits.in_place and (memory := memory_of(args[0])) and memory.is_weight and traits.name != "resize_":
        memory.cell = Cell(memory.cell.size)
        return args[0]
    changed = [args[at] if at < len(args) else kwargs.get(traits.arguments[at]) for at in traits.writes]
    targets = tensors_in(changed)
    stores_data = targets and not (traits.random or all(memory_of(each) for each in inputs))
    if (stores_data or needs_values or traits.name == "resize_") and all(map(hollow.fill, targets)):
        return _for_real(op, args, kwargs)
    if op is aten.copy_.default:
        return transfers.copy_(*args, **kwargs)
    try:
        return execute(op, args, kwargs, on_host=True)
    except NotImplementedError:
        return _for_real(op, args, kwargs)


def _indexes_without_masks(op: OpOverload, inputs: list[Tensor]) -> bool:
    return op is aten.index.Tensor and all(each.dtype in (torch.long, torch.int) for each in inputs[1:])


def _for_real(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_tensors(hollow.readable, (tuple(args), kwargs))
    return op(*args, **kwargs)

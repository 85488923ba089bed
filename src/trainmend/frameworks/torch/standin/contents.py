"""What a tensor without data holds, worked out only if the script looks.

Cheap operators on small tensors are noted, and run on the CPU when a value is wanted. So labels, masks and
lengths are the true ones. The result of anything else is made up, and what follows from it is consistent.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.standin.device import HOST, Layout, map_tensors
from trainmend.sizes import MIB

_MOST_FLOATS, _MOST_INTEGERS = 1 << 22, 1 << 25
_MOST_DRAWN = 1_000_003  # random numbers, which then repeat
UNTOUCHED = 256 * MIB  # so much comes straight from the system, as zeros that take no room until written
_HEAVY = (
    "mm", "conv", "attention", "rnn", "lstm", "gru", "_norm", "loss", "pool", "upsample", "_foreach",
    "_fused", "backward", "linalg", "grid_sampler", "roi_", "embedding", "cdist", "dropout", "empty",
)  # fmt: skip
_NOT_HEAVY = ("cummax", "cummin", "gamma")
_POSITIVE = ("loss", "vector_norm", "_foreach_norm", "softmax", "sigmoid", "sqrt", "exp", "abs", "pow", "sum")
_NEVER, _ALWAYS = ("isnan", "isinf", "isposinf", "isneginf", "any", "eq"), ("all", "ne", "mul")


class Cell:
    """The contents of one storage at one time."""

    __slots__ = ("call", "data", "index", "made_up", "maker", "size")

    def __init__(self, size: int, maker: str = "", call: "Call | None" = None, index: int = 0) -> None:
        self.size = size
        self.maker = maker
        self.call = call
        self.index = index
        self.data: UntypedStorage | None = None
        self.made_up = call is None or call.made_up

    @classmethod
    def holding(cls, storage: UntypedStorage, made_up: bool = False) -> "Cell":
        cell = cls(storage.nbytes())
        cell.data, cell.made_up = storage, made_up
        return cell


class Operand(NamedTuple):
    cell: Cell
    layout: Layout

    @classmethod
    def copy_of(cls, real: Tensor) -> "Operand":
        copy = real.detach().clone()
        return cls(Cell.holding(copy.untyped_storage()), Layout.of(copy))


class Call:
    """An operator that has yet to be run for its values."""

    __slots__ = ("arguments", "made_up", "op", "operands", "results", "written")

    def __init__(
        self, op: Any, arguments: Any, operands: list[Operand], results: Sequence[Layout], written: bool
    ) -> None:
        self.op = op
        self.arguments = arguments  # positional and keyword, with operands for tensors
        self.operands = operands
        self.results = results  # of the new tensors
        self.written = written  # instead, it changes its first operand
        self.made_up: bool = any(operand.cell.made_up for operand in operands)


def is_cheap(name: str) -> bool:
    return not any(part in name for part in _HEAVY) or any(part in name for part in _NOT_HEAVY)


def is_small(elements: int, dtype: torch.dtype) -> bool:
    return elements <= (_MOST_FLOATS if dtype.is_floating_point or dtype.is_complex else _MOST_INTEGERS)


def value_of(operand: Operand) -> Tensor:
    """A real tensor, which the caller must not change."""
    with torch._C._DisableTorchDispatch(), torch._C._DisableAutocast(), torch.no_grad():
        pending = [operand]
        while pending:  # not by recursion: a loop in the script can make a chain of any length
            cell = pending[-1].cell
            if cell.data is not None or cell.call is None:
                pending.pop()
            elif waiting := [
                each for each in cell.call.operands if each.cell.data is None and each.cell.call
            ]:
                pending += waiting
            else:
                _evaluate(cell, cell.call)
        return _read(operand)


def _read(operand: Operand) -> Tensor:
    cell, layout = operand
    if cell.data is None:
        elements = cell.size // layout.dtype.itemsize
        if not is_small(elements, layout.dtype):  # only the part that is looked at
            return _make_up(cell.maker, layout.shape, layout.dtype)
        cell.data = _make_up(cell.maker, (elements,), layout.dtype).untyped_storage()
    return layout.on(cell.data)


def _evaluate(cell: Cell, call: Call) -> None:
    cell.call = None
    try:
        args, kwargs = map_tensors(_read, call.arguments, Operand)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": HOST, "pin_memory": False}
        if call.written:
            layout = call.operands[0].layout
            whole = args[0].untyped_storage().clone()
            result = layout.on(whole)
            call.op(result, *args[1:], **kwargs)
        else:
            whole = UntypedStorage(cell.size)
            result = call.results[cell.index].on(whole)
            result.copy_(tensors_in(call.op(*args, **kwargs))[cell.index])
        if call.made_up:
            _keep_plausible(cell.maker, result)
        cell.data = whole
    except (RuntimeError, IndexError, TypeError, ValueError):  # no CPU kernel, or made-up values break it
        cell.made_up = True


def _keep_plausible(maker: str, result: Tensor) -> None:
    """Made-up values must not trip a script's checks of its own sanity."""
    if result.is_floating_point():
        result.masked_fill_(result.isnan(), 0.5)
        if result.numel() == 1:
            result.masked_fill_(result.isinf(), 0.5)
    elif maker in ("all", "_is_all_true") and result.numel() == 1:
        result.fill_(True)


def _make_up(maker: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    if maker.startswith("ones"):
        return torch.ones(shape, dtype=dtype, device=HOST)
    count = math.prod(shape)
    if count * dtype.itemsize > UNTOUCHED:
        return torch.empty(shape, dtype=dtype, device=HOST)
    if maker.startswith("zero"):
        return torch.zeros(shape, dtype=dtype, device=HOST)
    if count > _MOST_DRAWN:
        return _make_up(maker, (_MOST_DRAWN,), dtype).repeat(count // _MOST_DRAWN + 1)[:count].view(shape)
    generator = torch.Generator().manual_seed(0)
    if dtype is torch.bool:
        if maker in _NEVER or maker in _ALWAYS:
            return torch.full(shape, maker in _ALWAYS, device=HOST)
        return torch.rand(shape, generator=generator, device=HOST) < 0.5
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.zeros(shape, dtype=dtype, device=HOST)  # a valid index into anything
    values = torch.randn(shape, generator=generator, dtype=torch.float32, device=HOST)
    if values.numel() == 1 or any(part in maker for part in _POSITIVE):
        values.sigmoid_()
    return values.to(dtype)

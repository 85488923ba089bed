"""Operators whose answer, or whose size, depends on values. They really run, on what `contents` gives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.frameworks.torch.operators import tensors_in, traits_of
from trainmend.frameworks.torch.standin.contents import Cell, is_small, value_of
from trainmend.frameworks.torch.standin.device import CARD, HOST, Layout, map_tensors
from trainmend.frameworks.torch.standin.execution import blocks_of, execute
from trainmend.frameworks.torch.standin.ledger import backward_node, books, memory_of, operand_of
from trainmend.frameworks.torch.standin.places import users_line
from trainmend.frameworks.torch.standin.transfers import new_tensor
from trainmend.memory.recording import Computed, Guess

_WORTH_NAMING = 256  # elements that could be selected
_MOST_DISTINCT = 4096  # for the bound on `unique`, since scripts loop over its result
_MASKS = (torch.bool, torch.uint8)
aten = torch.ops.aten


def real(tensor: Tensor) -> Tensor:
    return value_of(operand_of(tensor)) if memory_of(tensor) else tensor.detach()


def item(tensor: Tensor) -> Any:
    return real(tensor).item()


def equal(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    if first.data_ptr() == second.data_ptr():
        return True
    return is_small(first.numel(), first.dtype) and torch.equal(real(first), real(second))


def on_the_host(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run the CPU's kernel, and put its results on the card."""
    name, inputs = traits_of(op).name, tensors_in((args, list(kwargs.values())))
    made_up = any(memory.cell.made_up for memory in map(memory_of, inputs) if memory)
    result = _result(op, name, made_up, args, kwargs)
    if traits_of(op).in_place:
        return args[0]
    lifted = map_tensors(
        lambda each: _lift(each, name, made_up), tuple(result) if isinstance(result, tuple) else result
    )
    outputs = tensors_in(lifted)
    if inputs and (size := _scratch(name, inputs[0], outputs)):
        ledger = books.ledger
        ledger.give(ledger.take(size, name, ledger.places.now(backward_node()), None))
    if name == "nms":
        _name(name, len(outputs[0]), len(inputs[0]))
    elif outputs and "unique" in name:
        _name(name, len(outputs[0]), most if (most := inputs[0].numel()) <= _MOST_DISTINCT else None)
    _log(name, inputs, outputs)
    return lifted


def _result(op: OpOverload, name: str, made_up: bool, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    worst = books.ledger.variant.worst_case
    if name == "nms" and (worst or made_up):  # made-up boxes say nothing of how many real ones overlap
        return torch.arange(len(args[0]), device=HOST)
    copy = Tensor.float if name == "nms" else Tensor.clone  # the CPU's takes no half precision
    args, kwargs = map_tensors(lambda tensor: copy(real(tensor)), (list(args), kwargs))
    if worst and "unique" in name and (first := args[0]).numel() <= _MOST_DISTINCT:
        first.copy_(torch.arange(first.numel(), device=HOST).view(first.shape))
    with torch._C._DisableAutocast():
        return op(*args, **({**kwargs, "device": HOST} if "device" in kwargs else kwargs))


def _scratch(name: str, first: Tensor, outputs: list[Tensor]) -> int:
    """What CUDA's kernel holds at its peak, beyond results of their final size."""
    if name == "nms":  # a bit for each pair of boxes, and the boxes in order
        return 8 * len(first) * (-(-len(first) // 64) + 1) + first.nbytes
    if "unique" not in name:
        return 0
    indexed = sum(bool(each.numel()) for each in outputs[1:])  # the inverse, and the counts
    return 2 * first.nbytes + 8 * first.numel() * indexed


def nonzero(mask: Tensor) -> Tensor:
    memory = memory_of(mask)
    assert memory is not None
    if books.ledger.variant.worst_case or not is_small(mask.numel(), mask.dtype):
        layout = Layout((mask.numel(), mask.dim()), (1, mask.numel()), 0, torch.long)
        if is_small(mask.numel() * mask.dim(), torch.long):
            result = _lift(
                _by_columns(torch.ones(mask.shape, dtype=torch.bool, device=HOST).nonzero()), "nonzero", True
            )
        else:
            result = new_tensor(layout, Cell(mask.numel() * mask.dim() * 8), "nonzero")
    else:
        result = _lift(_by_columns(real(mask).nonzero()), "nonzero", memory.cell.made_up)
    _name("nonzero", len(result), mask.numel())
    _log("nonzero", [mask], [result])
    return result


def masked_select(tensor: Tensor, mask: Tensor) -> Any:
    tensor, mask = torch.broadcast_tensors(torch.atleast_1d(tensor), mask)
    return index(tensor, [mask])


def index(tensor: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if tensor.is_cpu:
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    return execute(aten.index.Tensor, (tensor, _without_masks(indices)), {})


def index_put(
    tensor: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Any:
    given = [each for each in indices if each is not None]
    one_mask = len(given) == 1 and given[0].dtype in _MASKS and not given[0].is_cpu
    if one_mask and values.is_cpu and values.numel() == 1 and not accumulate:
        after = (
            tensor.dim() - given[0].dim() - next(at for at, each in enumerate(indices) if each is not None)
        )
        return tensor.masked_fill_(given[0].view(*given[0].shape, *[1] * after).bool(), real(values).item())
    return execute(
        aten._index_put_impl_.default, (tensor, _without_masks(indices), values, accumulate, unsafe), {}
    )


def _without_masks(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    expanded: list[Tensor | None] = []
    for each in indices:
        expanded += each.nonzero().unbind(1) if each is not None and each.dtype in _MASKS else [each]
    return expanded


def _by_columns(rows: Tensor) -> Tensor:
    return rows.t().contiguous().t()  # as CUDA lays them out


def _lift(values: Tensor, operator: str, made_up: bool) -> Tensor:
    if values.layout is not torch.strided:
        return values.to(CARD)
    if values.untyped_storage().nbytes() != values.nbytes:
        values = values.clone()
    return new_tensor(Layout.of(values), Cell.holding(values.untyped_storage(), made_up), operator)


def _log(name: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    ledger = books.ledger
    ledger.operators += 1
    ledger.events.append(Computed(name, blocks_of(ledger, inputs), blocks_of(ledger, outputs), 0.0, False))


def _name(operator: str, selected: int, most: int | None) -> None:
    if (most is not None and most < _WORTH_NAMING) or backward_node() is not None:
        return
    guesses, guess = (
        books.ledger.recording.guesses,
        Guess("selection", operator, users_line(), selected, most),
    )
    for at, known in enumerate(guesses):
        if known[:3] == guess[:3]:
            guesses[at] = max(known, guess, key=lambda each: (each.most or 0, each.assumed))
            return
    guesses.append(guess)

"""Runs one operator on tensors that hold no data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from trainmend.frameworks.torch.standin import hollow
from trainmend.frameworks.torch.standin.contents import Call, Cell, Operand, is_small
from trainmend.frameworks.torch.standin.device import Layout, map_tensors
from trainmend.frameworks.torch.standin.kernels.bench import Handle, Trial
from trainmend.frameworks.torch.standin.ledger import Ledger, backward_node, books, memory_of, operand_of
from trainmend.frameworks.torch.standin.recipes import Ask, Recipe, Result, make_recipe, signature
from trainmend.memory.recording import Computed

_C: Any = torch._C
_ADD = torch.ops.aten.add.Tensor
_recipes: dict[Any, Recipe] = {}


def execute(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], on_host: bool = False) -> Any:
    ledger = books.ledger
    inputs: list[Tensor] = []
    # A step size changes at every step, and changes no shape.
    floats = not op._schema.is_mutable or "out" in kwargs
    settings = torch.get_default_dtype(), _C._get_cudnn_benchmark()
    key: Any = id(op), on_host, settings, signature(args, inputs, floats)
    if kwargs:
        key = key, tuple(kwargs), signature(kwargs.values(), inputs, floats)
    if (recipe := _recipes.get(key)) is None:
        recipe = _recipes[key] = make_recipe(op, args, kwargs, ledger.card, on_host)

    node = backward_node()
    if node is None and not on_host and ledger.phase != "forward":
        notice_training(ledger, inputs)
    call = _note(op, args, kwargs, recipe) if recipe.followed and node is None else None
    storages = _hollow_storages(recipe, call) if on_host else _take_memory(ledger, recipe, call, node)

    def build(result: Result) -> Tensor:
        if result.step is not None:
            storage = storages[result.step]
            if result.source is None:
                return result.layout.on(storage)
            return result.layout.move(inputs[result.source], storage)
        assert result.source is not None
        source = inputs[result.source]
        if not result.view and source.shape == result.layout.shape:
            return source
        layout = result.layout._replace(offset=result.layout.offset + int(source.storage_offset()))
        return (
            layout.on(source.untyped_storage())
            if result.view
            else layout.move(source, source.untyped_storage())
        )

    result = map_tensors(build, recipe.result, Result)
    for position in recipe.written:
        if memory := memory_of(inputs[position]):
            memory.cell = Cell(inputs[position].untyped_storage().nbytes(), recipe.traits.name, call)
    if on_host:
        return map_tensors(hollow.filled_if_small, result)
    _log(ledger, recipe, inputs, storages)
    if op is _ADD and node is not None and len(inputs) == 2:
        _notice_sum_of_gradients(ledger, inputs, result, node)
    return result


def notice_training(ledger: Ledger, inputs: list[Tensor]) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        ledger.on_training()


def _note(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], recipe: Recipe) -> Call | None:
    operands: list[Operand] = []

    def note(tensor: Tensor) -> Operand:
        operands.append(operand_of(tensor))
        return operands[-1]

    if "out" in kwargs:
        out = kwargs["out"]
        if not recipe.fresh and out.nbytes != out.untyped_storage().nbytes():
            return None
        layout = recipe.fresh[0].layout if recipe.fresh else Layout.of(out)
        arguments = map_tensors(note, (tuple(args), {**kwargs, "out": None}))

        def into_a_new_tensor(*args: Any, **kwargs: Any) -> Any:
            return op(*args, **{**kwargs, "out": torch.empty(0, dtype=layout.dtype, device="cpu")})

        return Call(into_a_new_tensor, arguments, operands, [layout], False)
    arguments = map_tensors(note, (tuple(args), kwargs))
    if not recipe.written:
        return Call(op, arguments, operands, [result.layout for result in recipe.fresh], False)
    return writing(op, arguments, operands, recipe.traits.fills)


def writing(op: Any, arguments: Any, operands: list[Operand], fills: bool) -> Call | None:
    """A call that changes its first operand."""
    cell, layout = operands[0]
    if not is_small(cell.size // layout.dtype.itemsize, layout.dtype):
        return None
    call = Call(op, arguments, operands, (), True)
    if fills and cell.maker.startswith("empty"):
        call.made_up = any(operand.cell.made_up for operand in operands[1:])
    return call


def _cell(recipe: Recipe, call: Call | None, step: int, size: int) -> Cell:
    index = next(at for at, result in enumerate(recipe.fresh) if result.step == step) if call else 0
    return Cell(size, recipe.traits.name, call, index)


def _hollow_storages(recipe: Recipe, call: Call | None) -> dict[int, UntypedStorage]:
    return {
        index: hollow.storage(_cell(recipe, call, index, step.size))
        for index, step in enumerate(recipe.steps)
        if type(step) is Ask and step.kept
    }


def _take_memory(
    ledger: Ledger, recipe: Recipe, call: Call | None, node: int | None
) -> dict[int, UntypedStorage]:
    storages: dict[int, UntypedStorage] = {}
    if not recipe.steps:
        return storages
    name, place = recipe.traits.name, ledger.places.now(node)
    scratch: dict[int, int] = {}
    for index, step in enumerate(recipe.steps):
        if isinstance(step, Ask):
            if step.kept and step.like:
                cell = _cell(recipe, call, index, step.size)
                storages[index] = ledger.storage(cell, name, place, step.like, node)
            elif step.size:
                scratch[index] = ledger.take(step.size, name, place, None, step.fallbacks)
        elif isinstance(step, Handle):
            ledger.use_library(step.library, step.size, node is not None)
        elif isinstance(step, Trial):
            ledger.try_kernels(step.problem, step.size)
        elif step.request in scratch:
            ledger.give(scratch.pop(step.request))
    return storages


def blocks_of(ledger: Ledger, tensors: Sequence[Tensor]) -> tuple[int, ...]:
    memories = map(memory_of, tensors)
    return tuple(
        [each.block for each in memories if each and each.ledger is ledger and each.block is not None]
    )


def _log(ledger: Ledger, recipe: Recipe, inputs: list[Tensor], storages: dict[int, UntypedStorage]) -> None:
    traits = recipe.traits
    ledger.operators += 1
    writes = tuple([block for each in storages.values() if (block := each.dry.block) is not None])  # type: ignore[attr-defined]
    if recipe.written:
        changed = blocks_of(ledger, [inputs[position] for position in recipe.written])
        for number in changed:
            if (block := ledger.blocks[number]).operator.startswith("empty"):
                block.operator = traits.name.removesuffix("_")
        writes = tuple(dict.fromkeys(writes + changed))
    reads = blocks_of(ledger, inputs)
    if traits.name in ("cat", "stack") and writes:
        ledger.join(reads, writes[0])
    ledger.events.append(Computed(traits.name, reads, writes, recipe.cost, traits.replayable))


def _notice_sum_of_gradients(ledger: Ledger, inputs: list[Tensor], result: Tensor, node: int) -> None:
    first, total = memory_of(inputs[0]), memory_of(result)
    if (
        first
        and total
        and first.node != node  # else it is a sum within one node's formula
        and first.cell.size == total.cell.size
        and not torch.is_grad_enabled()
        and _C._storage_Use_Count(inputs[0].untyped_storage()._cdata) <= 2
    ):
        ledger.may_add_in_place(first, total)

"""Copies to, from and on the card, and changes of a tensor's size."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from trainmend.frameworks.torch.standin import hollow
from trainmend.frameworks.torch.standin.contents import Call, Cell, is_small, value_of
from trainmend.frameworks.torch.standin.device import CARD, HOST, Layout
from trainmend.frameworks.torch.standin.execution import blocks_of, notice_training, writing
from trainmend.frameworks.torch.standin.ledger import backward_node, books, memory_of, operand_of
from trainmend.memory.recording import Computed

_BYTES_PER_SECOND = 1e12
_META = torch.device("meta")


def new_tensor(layout: Layout, cell: Cell, operator: str) -> Tensor:
    ledger, node = books.ledger, backward_node()
    return layout.on(ledger.storage(cell, operator, ledger.places.now(node), layout, node))


def to_copy(
    source: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **_: Any,
) -> Tensor:
    target = device or source.device
    double = torch.empty_strided(source.size(), source.stride(), dtype=source.dtype, device=_META)
    double = _like(double, dtype, memory_format)
    if target == _META:
        return double
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    layout, call = Layout.of(double), None
    if source.is_cpu:
        hollow.is_hollow(source)
    if is_small(source.numel(), source.dtype) and not isinstance(source, torch.nn.Parameter):
        operand = operand_of(source)
        call = Call(_itself, ((operand,), {}), [operand], [layout], False)
    cell = Cell(double.untyped_storage().nbytes(), "to", call)
    if target == HOST:
        return hollow.filled_if_small(layout.on(hollow.storage(cell)))
    _notice(source)
    result = new_tensor(layout, cell, "to")
    _copied(result, source, "to")
    return result


def copy_(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        source = torch.tensor(source, device=HOST)
    if target.shape != source.shape:
        source = source.expand(target.shape)
    if target.is_meta or source.is_meta or not target.numel():
        return target
    if (memory := memory_of(target)) is None:
        return target.copy_(value_of(operand_of(source)))
    call = None
    if is_small(source.numel(), source.dtype) and not memory.is_weight and backward_node() is None:
        operands = [operand_of(target), operand_of(source)]
        call = writing(Tensor.copy_, (tuple(operands), {}), operands, True)
    memory.cell = Cell(memory.cell.size, "copy", call)
    if not target.is_cpu:
        _notice(source)
        _copied(target, source, "copy_")
    return target


def resize_(
    tensor: Tensor, shape: Sequence[int], *, memory_format: torch.memory_format | None = None
) -> Tensor:
    if list(tensor.shape) == list(shape) and memory_format is None:
        return tensor
    double = torch.empty(shape, dtype=tensor.dtype, device=_META, memory_format=memory_format)
    layout = Layout.of(double)._replace(offset=int(tensor.storage_offset()))
    storage, size = tensor.untyped_storage(), double.nbytes + layout.offset * tensor.itemsize
    if size > storage.nbytes() or memory_of(tensor) is None:
        storage = new_tensor(layout, Cell(size, "empty"), "empty").untyped_storage()
    return layout.move(tensor, storage)


def resize_storage(storage: UntypedStorage, size: int) -> None:
    """FSDP frees a storage and takes it again. Its views stay valid, since only our books change."""
    memory, ledger = storage.dry, books.ledger  # type: ignore[attr-defined]
    if size == memory.cell.size or memory.ledger is not ledger:
        return
    old, memory.block, memory.cell = memory.block, None, Cell(size)
    if size:
        like = Layout((size,), (1,), 0, torch.uint8)
        memory.block = ledger.take(size, "all_gather", ledger.places.now(backward_node()), like)
        if memory.is_weight:
            ledger.blocks[memory.block].kind = "parameters"
    if old is not None:
        ledger.give(old)
        if not size and torch.distributed.is_available() and torch.distributed.is_initialized():
            memory.is_weight = ledger.recording.sharded = True


def _like(double: Tensor, dtype: torch.dtype | None, memory_format: torch.memory_format | None) -> Tensor:
    """As `empty_like`, by its C++ body: the meta kernel is in Python, and slow."""
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    result: Tensor = torch.ops.aten.empty_like.default._op_dk(
        key, double, dtype=dtype, memory_format=memory_format
    )
    return result


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def _notice(source: Tensor) -> None:
    if books.ledger.phase != "forward" and source.device == CARD and backward_node() is None:
        notice_training(books.ledger, [source])


def _copied(target: Tensor, source: Tensor, operator: str) -> None:
    ledger = books.ledger
    if source.is_cpu and not _lie_alike(
        target, source
    ):  # it arrives in a buffer, and is rearranged from there
        ledger.give(ledger.take(target.nbytes, operator, ledger.places.now(backward_node()), None))
    block, origin = ledger.block_of(target), ledger.block_of(source)
    if block and block.operator.startswith("empty"):
        block.operator = "copy"
    moves_a_weight = isinstance(source, torch.nn.Parameter) and source.is_cpu
    if block and (moves_a_weight or (origin and origin.kind == "parameters" and ledger.phase == "setup")):
        block.kind = "parameters"
    reads = blocks_of(ledger, [source] if operator == "to" else [target, source])
    cost = (target.nbytes + source.nbytes) / _BYTES_PER_SECOND
    ledger.operators += 1
    ledger.events.append(Computed(operator, reads, blocks_of(ledger, [target]), cost, not source.is_cpu))


def _lie_alike(target: Tensor, source: Tensor) -> bool:
    strides = zip(target.shape, target.stride(), source.stride(), strict=True)
    return source.numel() <= 1 or all(size == 1 or ours == theirs for size, ours, theirs in strides)

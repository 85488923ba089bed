"""Writes down each request for the card's memory, and each release."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.contents import Cell, Operand
from trainmend.frameworks.torch.standin.device import Layout, new_storage
from trainmend.frameworks.torch.standin.places import Place, Places
from trainmend.memory.recording import (
    Begin,
    Block,
    Computed,
    EmptyCache,
    Give,
    Kind,
    Phase,
    Recording,
    Take,
    Variant,
)

_C: Any = torch._C
_MOST_COPIES = 256
_KINDS: dict[Phase, Kind] = {"forward": "activations", "backward": "activations", "validation": "activations"}


class Memory:
    """Hangs on a storage that holds no data, as its attribute `dry`, and dies with it."""

    __slots__ = ("block", "cell", "is_weight", "ledger", "node")

    def __init__(self, cell: Cell, ledger: "Ledger | None" = None, node: int | None = None) -> None:
        self.cell = cell
        self.ledger = ledger  # None on the host
        self.block: int | None = None
        self.node = node  # of the backward pass, that made it
        self.is_weight = False

    def __del__(self) -> None:
        if self.ledger and self.block is not None:
            self.ledger.give(self.block)


def memory_of(tensor: Tensor) -> Memory | None:
    """None if the tensor holds real data."""
    try:
        return getattr(tensor.untyped_storage(), "dry", None)
    except (RuntimeError, NotImplementedError):  # sparse, or a wrapper
        return None


def attach(storage: UntypedStorage, memory: Memory) -> UntypedStorage:
    storage.dry = memory  # type: ignore[attr-defined]
    return storage


def operand_of(tensor: Tensor) -> Operand:
    memory = memory_of(tensor)
    return Operand(memory.cell, Layout.of(tensor)) if memory else Operand.copy_of(tensor)


def backward_node() -> int | None:
    node = _C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


class _Stream(threading.local):
    number = 0


class Ledger:
    def __init__(self, card: Card, variant: Variant) -> None:
        self.card = card
        self.variant = variant
        self.recording = Recording()
        self.places = Places()
        self.stream = _Stream()
        self.phase: Phase = "setup"
        self.step = 0
        self.operators = 0
        self.allocated = self.peak = 0
        self.updating = 0  # optimizers whose `step` is running
        self.on_training: Callable[[], None] = lambda: None  # an operator begins a graph, outside any pass
        self.on_phase: Callable[[], None] = lambda: None
        self.blocks, self.events = self.recording.blocks, self.recording.events
        self._handles: set[tuple[str, bool, int]] = set()
        self._tried: set[Hashable] = set()
        self._sum: tuple[int, int, Memory] | None = None
        self._copies: dict[int, list[int]] = {}
        self._lock = threading.Lock()

    def close(self) -> Recording:
        """What the job does from now on is not recorded."""
        self.blocks, self.events = list(self.blocks), []
        self._sum = None
        return self.recording

    def begin(self, phase: Phase) -> None:
        self.on_phase()
        self.phase = phase
        self.events.append(Begin(phase, self.step))

    def block_of(self, tensor: Tensor) -> Block | None:
        memory = memory_of(tensor)
        if memory is None or memory.ledger is not self or memory.block is None:
            return None
        return self.blocks[memory.block]

    def take(
        self, size: int, operator: str, place: Place, like: Layout | None, fallbacks: tuple[int, ...] = ()
    ) -> int:
        """`like` is the tensor that it is for, if any."""
        kind = "optimizer" if self.updating and self.phase == "update" else _KINDS.get(self.phase, "other")
        shape, dtype = (tuple(like.shape), str(like.dtype)[6:]) if like else ((), "")
        block = Block(size, kind if like else "other", operator, shape, dtype, *place)
        block.fallbacks, block.stream = fallbacks, self.stream.number
        self._sum = None
        with self._lock:
            number = len(self.blocks)
            self.blocks.append(block)
        self.events.append(Take(number))
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        return number

    def give(self, number: int) -> None:
        if self._sum and self._sum[1] == number:
            self._add_in_place(*self._sum)
        else:
            self.events.append(Give(number))
        self.allocated -= self.blocks[number].size
        for copy in self._copies.pop(number, ()):
            self.give(copy)

    def repeat(self, number: int, size: int, times: int) -> None:
        """The job would have taken `size` so many more times, and kept it as long as this block."""
        like, pieces = self.blocks[number], min(times, _MOST_COPIES)
        place = Place(like.module, like.line)
        copies = [self.take(size * times // pieces, like.operator, place, None) for _ in range(pieces)]
        for copy in copies:
            self.blocks[copy].kind = like.kind
        self._copies[number] = copies

    def join(self, parts: tuple[int, ...], whole: int) -> None:
        """What is joined from blocks that stand for many stands for as much."""
        if size := sum(self.blocks[copy].size for part in parts for copy in self._copies.get(part, ())):
            self.repeat(whole, size, 1)

    def storage(
        self, cell: Cell, operator: str, place: Place, like: Layout, node: int | None
    ) -> UntypedStorage:
        memory = Memory(cell, self, node)
        if cell.size:
            memory.block = self.take(cell.size, operator, place, like)
        return attach(new_storage(cell.size), memory)

    def use_library(self, library: str, size: int, in_backward: bool) -> None:
        """On a GPU backward has a thread of its own, and each thread has a workspace for each stream."""
        if (key := (library, in_backward, self.stream.number)) not in self._handles:
            self._handles.add(key)
            if size:
                self.take(size, library, Place("", None), None)

    def try_kernels(self, problem: Hashable, size: int) -> None:
        if problem not in self._tried:
            self._tried.add(problem)
            self.recording.coverage.searches_kernels = True
            self.events.append(EmptyCache(size))

    def may_add_in_place(self, first: Memory, total: Memory) -> None:
        """Autograd adds a gradient in place to one that only it holds, but `Memory` looks like a holder.

        So if `first` is released before anything else is taken, `total` is given its block.
        """
        if first.ledger is self and first.block is not None and total.block is not None:
            self._sum = len(self.events) - 2, first.block, total

    def _add_in_place(self, position: int, first: int, total: Memory) -> None:
        self._sum = None
        taken, computed = self.events[position : position + 2]
        if type(taken) is Take and taken.block == total.block and type(computed) is Computed:
            self.events[position : position + 2] = [computed._replace(writes=(first,))]
            total.block = first
        else:
            self.events.append(Give(first))


class _Books:
    """Kernels are registered once for the process, while a script may be run several times in it."""

    ledger: Ledger


books = _Books()

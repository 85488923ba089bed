"""Knows, for each storage that the job holds, which call made it and whether it has changed since."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from trainmend.frameworks.torch.calls import Argument, Block, Call
from trainmend.frameworks.torch.operators import Traits, any_requires_grad, tensors_in
from trainmend.frameworks.torch.settings import Draw
from trainmend.frameworks.torch.storages import (
    Geometry,
    checksum,
    copy_of,
    covers_storage,
    is_dense,
    is_weight,
    snapshot,
)
from trainmend.memory.graph import Op, Value

T = TypeVar("T")
_TINY = 4096


class Insist(Protocol):
    def __call__(self, make: Callable[..., T], /, *args: Any) -> T:
        """Run a call that takes memory for our own books, which the budget's cap must not refuse."""


class ReplayError(RuntimeError):
    """A dropped tensor cannot be brought back as it was. Going on would give a wrong gradient."""

    def __init__(self, call: Call, why: str) -> None:
        super().__init__(
            f"trainmend cannot recompute the result of {call.traits.name}: {why}. "
            "Run this job without --memory."
        )


class Tape:
    def __init__(
        self, device: torch.device, on_rewrite: Callable[[Block, UntypedStorage], None], insist: Insist
    ) -> None:
        self.device = device
        # Native extensions write to memory behind the dispatcher's back. While auditing, checksums
        # find them out, and the operators whose results they write to stay under audit for good.
        self.auditing = True
        self._distrusted: set[str] = set()
        self._on_rewrite = on_rewrite
        self._insist = insist
        self._made: weakref.WeakKeyDictionary[UntypedStorage, Block] = weakref.WeakKeyDictionary()
        self._sources: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()

    def find(self, storage: UntypedStorage) -> Block | None:
        """The storage's block, if a replay can make it."""
        block = self._made.get(storage)
        return block if block and self.intact(block) else None

    def has(self, storage: UntypedStorage) -> bool:
        return storage in self._made

    def intact(self, block: Block) -> bool:
        """Check a replayable block against its checksum. If it has changed, it is no longer that storage."""
        if not self._changed(block):
            return True
        storage = block.storage()
        assert storage is not None
        if isinstance(block.op, Call):
            self._distrusted.add(block.op.traits.name)
        self.before_write(storage)
        return False

    def freeze(
        self,
        func: OpOverload,
        traits: Traits,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        draw: Draw | None,
    ) -> Call | None:
        """What it takes to run this call again, if that can be done. The inputs are all dense."""
        if not traits.replayable:
            return None
        for tensor in inputs:
            if tensor.device != self.device and (tensor.dim() or not tensor.is_cpu):
                return None
        read = inputs[1:] if traits.fills else inputs
        if not any_requires_grad(inputs) and not all(map(self._free_to_hold, read)):
            return None  # it is preparing data, and a replay would keep the raw data alive
        if traits.statistics and traits.argument("training", args, kwargs):
            # A replay updates blank statistics. With none at all, kernels choose other dtypes and paths.
            args = [
                Argument(None, Geometry.of(value))
                if index in traits.statistics and value is not None
                else value
                for index, value in enumerate(args)
            ]
        elif traits.in_place:
            target, storage = args[0], args[0].untyped_storage()
            if is_weight(target) or not storage.resizable():
                return None
            aliased = any(tensor.untyped_storage() is storage for tensor in inputs[1:])
            if traits.fills and covers_storage(target) and not aliased:
                args = [Argument(None, Geometry.of(target)), *args[1:]]
            elif not self.find(storage):
                return None  # replaying it would take a copy of what it overwrites
        return Call(func, traits, args, kwargs, self.device, draw, self._argument)

    def record(self, call: Call, inputs: list[Tensor], result: Any) -> list[Value]:
        """Note the storages that `call` has just made."""
        outputs = inputs[:1] if call.traits.in_place else tensors_in(result)
        taken = set() if call.traits.in_place else {id(tensor.untyped_storage()) for tensor in inputs}
        blocks: list[Value] = []
        for index, tensor in enumerate(outputs):
            if is_dense(tensor) and tensor.device == self.device:
                storage = tensor.untyped_storage()
                if id(storage) not in taken and storage.nbytes():
                    taken.add(id(storage))
                    blocks.append(self._attach(Block(storage, call, index), storage))
        return blocks

    def adopt(self, storage: UntypedStorage, op: Op) -> Block | None:
        """Take on a storage that no call made, unless a replay already counts on holding it."""
        if self.is_source(storage) or not storage.resizable() or storage.device != self.device:
            return None
        return self._attach(Block(storage, op), storage)

    def attach_copy(self, block: Block) -> None:
        """The block's data has come back from the host, or will have: it cannot be summed yet."""
        storage = block.data
        assert isinstance(storage, UntypedStorage)
        self._detach(block)
        block.live, block.checksum = weakref.ref(storage), None
        self._made[storage] = block

    def replay(self, call: Call, outputs: list[Value], in_place: bool) -> list[object]:
        for block in call.inputs:
            assert isinstance(block, Block)
            if self._changed(block):
                raise ReplayError(call, "native code changed one of its inputs after it had run")
        if in_place:
            assert isinstance(call.overwrites, Block)
            self._detach(call.overwrites)
        tensors = call.run(in_place)
        storages: list[object] = []
        for block in outputs:
            assert isinstance(block, Block)
            storage = tensors[block.index].untyped_storage()
            if storage.nbytes() != block.size:
                raise ReplayError(call, "it gave a result of another size")
            self._attach(block, storage)
            storages.append(storage)
        return storages

    def before_write(self, storage: UntypedStorage) -> None:
        if block := self._made.get(storage):
            self._detach(block)
            self._on_rewrite(block, storage)
        elif block := self._sources.pop(id(storage), None):
            block.data = self._insist(copy_of, storage)

    def is_source(self, storage: UntypedStorage) -> bool:
        return id(storage) in self._sources

    def forget_unwanted(self) -> None:
        """Cut the history of what the job carries into the next step, or it would grow for ever."""
        for block in [block for block in self._made.values() if not block.wanted]:
            self._detach(block)

    def clear(self) -> None:
        """No saved tensor is left, and writes will go unwatched until there is one again."""
        self._made.clear()
        self._sources.clear()

    def _free_to_hold(self, tensor: Tensor) -> bool:
        storage = tensor.untyped_storage()
        return storage in self._made or storage.nbytes() <= _TINY or is_weight(tensor)

    def _argument(self, tensor: Tensor) -> Argument:
        storage = tensor.untyped_storage()
        block = self.find(storage)
        if block is None and not storage.resizable() and not is_weight(tensor):
            # NumPy, or another process, shares this memory and can write to it at any time.
            copy, geometry = self._insist(snapshot, tensor)
            return Argument(Block(copy), geometry)
        if block is None and (block := self._sources.get(id(storage))) is None:
            block = self._sources[id(storage)] = Block(storage)
            block.checksum = self._insist(checksum, storage) if self.auditing else None
        return Argument(block, Geometry.of(tensor))

    def _attach(self, block: Block, storage: UntypedStorage) -> Block:
        block.live = weakref.ref(storage)
        audited = self.auditing or (isinstance(block.op, Call) and block.op.traits.name in self._distrusted)
        block.checksum = self._insist(checksum, storage) if audited else None
        self._made[storage] = block
        return block

    def _detach(self, block: Block) -> None:
        if block.live and (storage := block.live()) is not None:
            self._made.pop(storage, None)
        block.live = None

    def _changed(self, block: Block) -> bool:
        if (storage := block.storage()) is None:
            return False
        return storage.nbytes() != block.size or (
            block.checksum is not None and block.checksum != self._insist(checksum, storage)
        )

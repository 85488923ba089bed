"""Looks after the tensors that autograd saves. It is the scheduler's backend for a live job."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage

from trainmend.frameworks.torch.calls import Block, Call
from trainmend.frameworks.torch.faults import is_out_of_memory
from trainmend.frameworks.torch.saved import Saved
from trainmend.frameworks.torch.storages import copy_of, is_dense, is_weight, tensors_on
from trainmend.frameworks.torch.tape import Tape
from trainmend.memory import ranking
from trainmend.memory.advisor import Advisor
from trainmend.memory.budget import Budget
from trainmend.memory.collector import Lull
from trainmend.memory.graph import UNREPEATABLE, Op, Value, sources
from trainmend.memory.offload import Link
from trainmend.memory.scheduler import Scheduler, Tally

T = TypeVar("T")


def _alive(block: Block) -> list[Saved]:
    return [handle for saver in block.savers if (handle := saver()) is not None]


class Keeper:
    def __init__(self, device: torch.device, budget: Budget, link: Link | None) -> None:
        self.tape = Tape(device, self._rewritten, self._insist)
        self.scheduler = Scheduler(self, link)
        self.advisor = Advisor(self.in_use, link.host if link else None)
        self.lull = Lull()
        self.count = 0  # saved tensors that autograd still holds
        # A graph has died. What was computed from it, such as a running total, still holds its inputs.
        self.orphaned = False
        self._budget = budget
        self._clock = 0
        self._handles: weakref.WeakSet[Saved] = weakref.WeakSet()
        self._outlived = False
        self._fixed = 0

    # What autograd and the job do.

    def record(self, call: Call, inputs: list[Tensor], result: Any) -> None:
        self._clock += 1
        self.scheduler.now = call.position = self._clock
        blocks = self.tape.record(call, inputs, result)
        self._announce(call, hash(call.traits.name), blocks)
        # Recurrent cells save one gate, then compute the next in place in the same storage.
        if isinstance(call.overwrites, Block):
            for handle in _alive(call.overwrites):
                if handle.block is None:
                    self._entrust(handle)

    def is_beyond_us(self, tensor: Tensor) -> bool:
        """Whether a graph that we already follow is saving a tensor that could never be dropped."""
        if not self.count or tensor.grad_fn is not None:
            return False
        if type(tensor) is torch.nn.Parameter:
            return True
        return (
            not self.scheduler.offloader and is_dense(tensor) and not self.tape.has(tensor.untyped_storage())
        )

    def save(self, handle: Saved) -> None:
        self.count += 1
        self.lull.begin()
        self._handles.add(handle)
        handle.position = self._clock
        self._entrust(handle)

    def load(self, handle: Saved) -> Tensor:
        block = handle.block
        if block is not None:
            if recorder := self.advisor.recorder:
                recorder.loaded(block, handle.position)
            storage = self.scheduler.load(block, handle.position)
            assert isinstance(storage, UntypedStorage)
            return handle.tensor(storage)
        return handle.tensor()

    def unsave(self, block: Block, position: int) -> None:
        for value in self.scheduler.unsave(block, position):
            self.orphaned |= not isinstance(value.op, Call)
        if recorder := self.advisor.recorder:
            recorder.unsaved(block, position)

    def before_write(self, storages: Iterable[UntypedStorage]) -> None:
        for storage in storages:
            if self._outlived and self.tape.is_source(storage):
                self._outlived = False
                self._settle()
            self.tape.before_write(storage)

    def rebound(self, tensor: Tensor) -> None:
        """The job has set `tensor.data`."""
        for handle in list(self._handles):
            if handle.origin and handle.origin() is tensor:
                if handle.block:
                    self.unsave(handle.block, handle.position)
                handle.hold(tensor)

    def give_up(self, tensor: Tensor) -> bool:
        """If backward is using this tensor for the last time, leave its memory to that one tensor."""
        storage = tensor.untyped_storage()
        block = self.tape.find(storage)
        if (
            block is None
            or not isinstance(block.op, Call)
            or len(block.saves) != 1
            or tensors_on(storage) != 1
        ):
            return False
        self.scheduler.drop(block)
        return True

    def forget_unwanted(self) -> None:
        self.orphaned = False
        self.tape.forget_unwanted()

    def finish_pass(self) -> Tally:
        tally = self.scheduler.finish_pass()
        self.forget_unwanted()
        self._outlived = bool(self.count)
        self.lull.end()
        return tally

    def give_all_back(self) -> None:
        """Restore what was dropped, and leave every saved tensor in autograd's hands."""
        self.lull.end()
        self.advisor.recorder = None
        entrusted = [handle for handle in self._handles if handle.block]
        for handle in sorted(entrusted, key=lambda handle: handle.position):
            if block := handle.block:
                handle.hold(self.load(handle))
                self.unsave(block, handle.position)
        self.tape.forget_unwanted()

    def retrying(self, call: Callable[[], T], need: int) -> T:
        while True:
            try:
                return call()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.relieve(need)):
                    raise

    def relieve(self, need: int) -> bool:
        budget = self._budget
        if self.scheduler.shed(max(need, budget.size // 20)):
            return True
        budget.reached(budget.meter.used() + need)
        return budget.meter.relent()

    # What the trace needs.

    def fixed_bytes(self, roughly: bool = False) -> int:
        """The memory in use that no schedule can change."""
        recorder = self.advisor.recorder
        if not (roughly and recorder) or recorder.is_due():
            unkept = recorder.unkept_bytes() if recorder else 0
            self._fixed = self._budget.beside(self.scheduler.kept_bytes + unkept)
        return self._fixed

    def bytes_to_copy(self) -> int:
        """What an update of the weights will cost a graph that has outlived its backward pass."""
        return min(self._cost_of_outliving())

    # The scheduler's backend.

    def excess(self, need: int) -> int:
        return self._budget.excess(need)

    def in_use(self, value: Value) -> bool:
        assert isinstance(value, Block)
        return (storage := value.storage()) is not None and tensors_on(storage) > 0

    def may_drop(self, value: Value) -> bool:
        assert isinstance(value, Block)
        return self.tape.intact(value)

    def find(self, value: Value) -> object:
        assert isinstance(value, Block)
        return value.storage() if self.tape.intact(value) else None

    def replay(self, op: Op, outputs: list[Value], in_place: bool) -> list[object]:
        assert isinstance(op, Call), "an offloaded tensor has lost its copy"
        self._budget.replayed(self.scheduler.tally.replay_work)
        return self.retrying(lambda: self.tape.replay(op, outputs, in_place), op.need)

    def fetched(self, value: Value) -> None:
        assert isinstance(value, Block)
        self.tape.attach_copy(value)

    def cornered(self, need: int) -> None:
        self._budget.reached(self._budget.meter.used() + need)

    def _insist(self, make: Callable[..., T], /, *args: Any) -> T:
        """Nothing can be dropped in the middle of the tape's work, so the cap gives way for this pass."""
        try:
            return make(*args)
        except RuntimeError as error:
            if not (is_out_of_memory(error) and self._budget.meter.relent()):
                raise
        return make(*args)

    def _entrust(self, handle: Saved) -> None:
        tensor = handle.tensor()
        if not is_dense(tensor):
            return
        storage = tensor.untyped_storage()
        if self.orphaned and self.scheduler.offloader:  # what was read from a lost copy cannot be replayed
            self.forget_unwanted()
        if block := self.tape.find(storage) or self._adopt(tensor):
            self.scheduler.save(block, storage, handle.position)
            handle.entrust(block)
            if recorder := self.advisor.recorder:
                recorder.saved(block, handle.position)

    def _adopt(self, tensor: Tensor) -> Block | None:
        """What no replay can make can still be offloaded."""
        storage = tensor.untyped_storage()
        if not self.scheduler.offloader or storage.nbytes() < ranking.SMALLEST or is_weight(tensor):
            return None
        op = Op((), self._clock, UNREPEATABLE, 0, None)
        if block := self.tape.adopt(storage, op):
            self._announce(op, 0, [block])
        return block

    def _announce(self, op: Op, kind: int, blocks: list[Value]) -> None:
        advisor = self.advisor
        advisor.name(op, kind, blocks)
        if advisor.recorder:
            advisor.recorder.made(op, blocks)
        for block in blocks:
            if advice := advisor.advice(block):
                assert isinstance(block, Block)
                self.scheduler.advise(block, block.storage(), advice)

    def _rewritten(self, block: Block, storage: UntypedStorage) -> None:
        """Autograd saves memory, not contents: those who saved this block must see what is written to it."""
        for handle in _alive(block):
            if handle.block is block:
                self.unsave(block, handle.position)
                handle.take_back(storage)
        self.scheduler.drop(block)
        if not isinstance(block.op, Call) and block.copy is None:
            # A source from now on, for the replays that read it.
            block.op, block.data = None, self._insist(copy_of, storage)

    def _cost_of_outliving(self) -> tuple[int, int]:
        """Bytes to keep a leftover graph's saved tensors as they are, and to copy their sources."""
        blocks: list[Value] = list({handle.block for handle in self._handles if handle.block})
        copying = sum(source.size for source in sources(blocks))
        whole = all(block.data is not None for block in blocks)
        return sum(block.size for block in blocks) if whole else copying, copying

    def _settle(self) -> None:
        """An unused head or a logged output would otherwise cost a copy of every weight, at every update."""
        keeping, copying = self._cost_of_outliving()
        if keeping < copying and self._budget.judged:
            self.give_all_back()

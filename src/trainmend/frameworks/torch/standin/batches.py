"""What the job's batch is: its size, the blocks that hold it, and whether its shape changes."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import Size, Tensor
from torch.nn import Module

from trainmend.frameworks.torch.standin.ledger import Ledger, memory_of
from trainmend.frameworks.torch.standin.places import users_line
from trainmend.memory.recording import Guess, Line

_DEEPEST = 5


def tensors_within(value: Any, depth: int = _DEEPEST) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        value = list(vars(value).values())
    if not (depth and isinstance(value, (list, tuple))):
        return []
    return [tensor for item in value for tensor in tensors_within(item, depth - 1)]


class Batches:
    def __init__(self, ledger: Ledger) -> None:
        self.blocks: set[int] = set()  # that models were given
        self.loader_size: int | None = None  # of the loader that gave the latest batch
        self.loader_is_ending = False
        self.fetched = 0
        self.saw_the_largest = False  # a loader was read to its end
        self._ledger = ledger
        self._counted = -1
        self._first: tuple[int, list[Size]] | None = None
        self._size: int | None = None
        self._line: Line | None = None
        self._shapes: dict[int, set[tuple[Any, ...]]] = {}
        self._largest = 0

    def is_new(self) -> bool:
        """Whether a loader has given a batch since this was last asked. Without one, each call counts."""
        new, self._counted = self._counted != self.fetched or not self.fetched, self.fetched
        return new

    def entered(self, model: Module, inputs: list[Tensor], validating: bool) -> None:
        for tensor in inputs:
            memory = memory_of(tensor)
            # A slice of a data set that lives on the card is no batch-sized block.
            if memory and memory.block is not None and memory.cell.size < 2 * tensor.nbytes:
                self.blocks.add(memory.block)
        leading = Counter(tensor.shape[0] for tensor in inputs if tensor.dim())
        if validating:
            self._size = None
        elif leading and self._first is None:
            self._first = id(model), [tensor.shape for tensor in inputs]
            self._size, self._line = self.loader_size or leading.most_common(1)[0][0], users_line()

    def trained(self) -> None:
        """The calls since the last time were a training pass."""
        recording = self._ledger.recording
        recording.batch_size = recording.batch_size or self._size
        if self._first:
            model, shapes = self._first
            seen = self._shapes.setdefault(model, set())
            seen.add(tuple(shape[1:] for shape in shapes))
            self._largest = max(self._largest, sum(shape.numel() for shape in shapes))
            if len(seen) > 1:
                others = [guess for guess in recording.guesses if guess.what != "input"]
                most = self._largest if self.saw_the_largest else None
                recording.guesses[:] = [*others, Guess("input", "", self._line, self._largest, most)]
        self._first = None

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


def _shared_size(shapes: list[Size]) -> int | None:
    """Inputs that share none, as a graph's nodes and edges, are no batch."""
    shapes = [shape for shape in shapes if shape[0] > 1] or shapes
    leading = Counter(shape[0] for shape in shapes).most_common()
    return next((size for size, _ in leading if all(size in shape[:2] for shape in shapes)), None)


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

    def entered(self, model: Module, inputs: list[Tensor], listed: int | None, validating: bool) -> None:
        """`listed` counts the samples, if the model takes them as a list, as detectors do."""
        for tensor in inputs:
            memory = memory_of(tensor)
            # A slice of a data set that lives on the card is no batch-sized block.
            if memory and memory.block is not None and memory.cell.size < 2 * tensor.nbytes:
                self.blocks.add(memory.block)
        shapes = [tensor.shape for tensor in inputs if tensor.dim()]
        if validating:
            self._size = None
        elif shapes and self._first is None:
            self._first, self._line = (id(model), shapes), users_line()
            self._size = self.loader_size or listed or _shared_size(shapes)

    def entered_sequences(self, layer: Any, inputs: Any) -> None:
        """A recurrent or attention layer knows which axis is the batch, where time comes first."""
        if self._first and not self.loader_size and isinstance(inputs, Tensor) and inputs.dim() == 3:
            size, given = inputs.shape[not layer.batch_first], self._first[1][0]
            if given[:2] == inputs.shape[:2]:
                self._size = size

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

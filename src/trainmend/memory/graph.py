"""Values, the operators that can make them again, and which of them backward still wants."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from trainmend.memory.offload import Copy

UNREPEATABLE = math.inf  # the cost of an operator whose outputs can only be kept or offloaded


class Advice(NamedTuple):
    """What a plan says about one value. It sways only the order of dropping, never a result."""

    rank: float | None = None  # drop it before any value without a rank, the lowest first
    anchor: bool = False  # keep it though backward will not ask for it: replays start from here
    lead: int | None = None  # offload it, and fetch it when backward is this many operators from it


class Value:
    """One version of one block of memory. Writing to the block starts a new value.

    A value with no `op` is a source: it cannot be made again, so it always has its `data`.
    """

    __slots__ = (
        "__weakref__", "advice", "copy", "data", "index", "name", "op", "pins", "price", "readers",
        "saves", "size", "wanted",
    )  # fmt: skip

    def __init__(self, size: int, op: "Op | None" = None, index: int = 0, data: object = None) -> None:
        self.size = size
        self.op = op
        self.index = index  # which of the operator's outputs this is
        self.data = data  # the backend's block, for as long as we keep it
        self.saves: list[int] = []  # the positions at which backward will ask for it
        self.wanted = 0  # its saves, plus the wanted operators that read it
        self.readers: dict[Op, None] = {}  # those operators, as an ordered set
        self.pins = 0  # replays under way that have yet to read it
        self.name = 0  # the same in every step
        self.price: float | None = None  # the work that hung on its being kept, when last reckoned
        self.advice: Advice | None = None
        self.copy: Copy | None = None  # on the host


class Op:
    """One call of an operator, at a position in the job's order of execution."""

    __slots__ = ("cost", "inputs", "need", "outputs", "overwrites", "position")

    def __init__(
        self, inputs: tuple[Value, ...], position: int, cost: float, need: int, overwrites: Value | None
    ) -> None:
        self.inputs = inputs  # each once
        self.position = position
        self.cost = cost  # seconds
        self.need = need  # the most it adds to memory while it runs: outputs and scratch
        self.overwrites = overwrites  # the input that it turns into its output, if it works in place
        # Only wanted outputs are listed, so that a graph nobody wants has no cycle and is freed at once.
        self.outputs: list[Value] = []


def want(value: Value) -> None:
    """Count one more use of `value`, and so of all that it is made from."""
    pending = [value]
    while pending:
        value = pending.pop()
        value.wanted += 1
        if value.wanted == 1 and (op := value.op):
            op.outputs.append(value)
            if len(op.outputs) == 1:
                for source in op.inputs:
                    source.readers[op] = None
                pending += op.inputs


def unwant(value: Value) -> list[Value]:
    """Undo `want`. Returns the values that nothing wants any more."""
    pending, abandoned = [value], []
    while pending:
        value = pending.pop()
        value.wanted -= 1
        if not value.wanted:
            abandoned.append(value)
            pending += _leave_op(value)
    return abandoned


def _leave_op(value: Value) -> tuple[Value, ...]:
    op = value.op
    if op is None:
        return ()
    op.outputs.remove(value)
    if op.outputs:
        return ()
    for source in op.inputs:
        del source.readers[op]
    return op.inputs


def sources(values: list[Value]) -> Iterator[Value]:
    """Every source that one of `values` is made from."""
    pending, seen = list(values), set(values)
    while pending:
        value = pending.pop()
        if value.op is None:
            yield value
            continue
        for parent in value.op.inputs:
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)

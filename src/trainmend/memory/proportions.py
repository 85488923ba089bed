"""Which blocks of a recording grow with the batch, from what each operator read and wrote."""

import math
from collections.abc import Collection, Sequence

from trainmend.memory.recording import Begin, Block, Computed, Recording, Take

_STATE = ("parameters", "gradients", "optimizer")


def mark_per_sample(
    recording: Recording, inputs: Collection[int], weight_shapes: Collection[Sequence[int]]
) -> None:
    """`inputs` are the blocks that models were given. All that is computed from them is in proportion,
    until backward sums over the batch to make something of a weight's shape.
    """
    batch, blocks = recording.batch_size, recording.blocks
    if not batch:
        return
    weights = set(map(_extents, weight_shapes))
    forward_shapes: set[tuple[int, ...]] = set()
    phase, taken = "setup", list[int]()

    def scales(block: Block, from_batch: bool, from_nothing: bool) -> bool:
        if phase == "backward":
            extents = _extents(block.shape)
            if extents in forward_shapes and (extents not in weights or block.shape[:1] == (batch,)):
                return True
            from_batch &= extents not in weights
        if from_batch:
            return phase == "validation" or math.prod(block.shape) % batch == 0
        return from_nothing and block.shape[:1] == (batch,) and (phase != "setup" or batch > 1)

    for event in recording.events:
        if type(event) is Take:
            taken.append(event.block)
        elif type(event) is Begin:
            phase = event.phase
        elif type(event) is Computed:
            from_batch = any(blocks[number].per_sample for number in event.reads)
            for number in event.writes:
                block = blocks[number]
                if (
                    block.kind in _STATE
                    or not block.shape
                    or not (number in taken or block.kind == "activations")
                ):
                    continue
                if (number in inputs and phase != "backward") or scales(block, from_batch, not event.reads):
                    block.per_sample, block.kind = True, "activations"
                    if phase == "forward":
                        forward_shapes.add(_extents(block.shape))
            for number in taken:  # scratch, but not a library's workspace
                if number not in event.writes and blocks[number].operator == event.operator:
                    blocks[number].per_sample = from_batch
            taken = []


def _extents(shape: Sequence[int]) -> tuple[int, ...]:
    """The same for a transposed or squeezed tensor."""
    return tuple(sorted(size for size in shape if size != 1))

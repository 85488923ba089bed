"""Traces of small networks, written by hand."""

from typing import NamedTuple

from trainmend.memory.trace import Loaded, Made, Ran, Released, Saved, Unsaved

UNIT = 1 << 20


class Layer(NamedTuple):
    inputs: list
    units: int
    cost: float
    saved: bool = True


def last_reads(layers):
    return {source: index for index, layer in enumerate(layers) for source in (index, *layer[0])}


def network(layers, fixed=0):
    """Forward and backward. A layer's backward takes twice its time, and reads its output if it saved it."""
    layers, events, last_read = [Layer(*layer) for layer in layers], [], last_reads(layers)
    for index, (inputs, units, cost, saved) in enumerate(layers):
        size = units * UNIT
        events += [Ran(size, fixed, cost), Made(tuple(inputs), ((index, size),), index, cost, size)]
        events += [Saved(index, index)] * saved
        events += [Released(done) for done in (*inputs, index) if last_read[done] == index]
    for index, layer in reversed(list(enumerate(layers))):
        backward = Ran(0, fixed, 2 * layer.cost)
        events += [Loaded(index, index), backward, Released(index), Unsaved(index, index)] * layer.saved
    return events


def chain(costs, fixed=0):
    return network([([index - 1] if index else [], 1, cost) for index, cost in enumerate(costs)], fixed)


def residual_blocks(count, stream_is_saved=True):
    """Each has a cheap norm, a costly wide layer, a cheap activation, a costly narrow layer and a sum."""
    layers = [([], 1, 1)]
    for _ in range(count):
        at = len(layers)
        layers += [([at - 1], 2, 1), ([at], 4, 40), ([at + 1], 4, 2), ([at + 2], 1, 40, False)]
        layers.append(([at - 1, at + 3], 1, 1, stream_is_saved))
    return network(layers)

"""Traces of small networks, written by hand."""

from trainmend.memory.trace import Loaded, Made, Ran, Released, Saved, Unsaved

UNIT = 1 << 20


def network(layers, fixed=0):
    """Forward and backward. A layer is (the layers it reads, size in units, cost), and saves its output."""
    events = []
    last_read = {source: index for index, (inputs, _, _) in enumerate(layers) for source in inputs}
    for index, (inputs, units, cost) in enumerate(layers):
        size = units * UNIT
        events += [
            Ran(size, fixed),
            Made(tuple(inputs), ((index, size),), index, cost, size),
            Saved(index, index),
        ]
        events += [Released(done) for done in range(index + 1) if last_read.get(done, done) == index]
    for index in reversed(range(len(layers))):
        events += [Loaded(index, index), Ran(0, fixed), Released(index), Unsaved(index, index)]
    return events


def chain(costs, fixed=0):
    return network([([index - 1] if index else [], 1, cost) for index, cost in enumerate(costs)], fixed)

"""Recordings for the tests of the allocator and the forecasts: real traces, and jobs built by hand.

Each file in `traces/` has every request of one job on a real GPU, and how its runs went, with no cap first.
A positive number takes so many bytes; -1 gives back the latest block, -2 the one before it, and so on.
"""

import json
import lzma
from itertools import pairwise
from pathlib import Path

from trainmend.cards import DEFAULT
from trainmend.memory.recording import Begin, Block, Computed, EmptyCache, Give, Recording, Take
from trainmend.sizes import MIB

TRACES = Path(__file__).parent / "traces"
NAMES = sorted(path.name.removesuffix(".json.xz") for path in TRACES.glob("*.json.xz"))


def real_trace(name):
    """The recording, and the runs."""
    data = json.loads(lzma.decompress((TRACES / f"{name}.json.xz").read_bytes()))
    job = Job(allocator_settings=data["settings"])
    for request in data["requests"]:
        if request > 0:
            job.take(request, stream=data["streams"].get(str(len(job.blocks)), 0))
        else:
            job.give(len(job.blocks) + request)
    # cuDNN's workspaces have ragged sizes, and are given straight back. It can always do without one.
    for first, second in pairwise(job.events):
        block = job.blocks[first.block]
        if type(first) is Take and first.block == second.block and block.size > MIB and block.size % 512:
            block.fallbacks = (0,)
    return job, data["runs"]


def card_with(room):
    return DEFAULT._replace(capacity=int(room) + DEFAULT.context)


class Job(Recording):
    def take(self, size, kind="other", **fields):
        self.events.append(Take(len(self.blocks)))
        self.blocks.append(Block(int(size), kind, **fields))
        return len(self.blocks) - 1

    def give(self, *blocks):
        self.events += map(Give, blocks)

    def empty_cache(self):
        self.events.append(EmptyCache())

    def begin(self, phase, step):
        self.events.append(Begin(phase, step))

    def compute(self, reads, size, kind="activations", replayable=True):
        block = self.take(size, kind, per_sample=kind == "activations")
        self.events.append(Computed("op", tuple(reads), (block,), 1e-3, replayable))
        return block

    def compute_in_place(self, block, replayable=True):
        self.events.append(Computed("op_", (block,), (block,), 1e-3, replayable))


def chain(
    batch=32, layers=16, sample=2 * MIB, weight=4 * MIB, pair=0, steps=3, replayable=True, in_place=False
):
    """Layers that each save their input, trained by Adam. Each pair of samples takes `pair` bytes more."""
    job = Job(batch_size=batch)
    size = batch * sample + batch * batch * pair
    weights = [job.take(weight, "parameters") for _ in range(layers)]
    gradients = []
    for step in range(steps):
        job.begin("forward", step)
        saved = [job.compute([], size, replayable=False)]
        for each in weights:
            saved.append(job.compute([saved[-1], each], size, replayable=replayable))
            if in_place:
                job.compute_in_place(saved[-1])
        job.give(*gradients)
        job.begin("backward", step)
        flowing, gradients = job.compute([saved[-1]], size), []
        job.give(saved.pop())
        for each in reversed(weights):
            gradients.append(job.compute([flowing, saved[-1]], weight, "gradients"))
            flowing, old = job.compute([flowing, each], size), flowing
            job.give(old, saved.pop())
        job.give(flowing)
        job.begin("update", step)
        for _ in range(0 if step else 2 * layers):
            job.take(weight, "optimizer")
        job.give(*[job.take(weight, "optimizer") for _ in weights])
    job.begin("forward", steps)
    return job

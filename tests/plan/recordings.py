"""Recordings of small, regular jobs, written out without a framework."""

from trainmend.cards import DEFAULT
from trainmend.forecast.answer import answer
from trainmend.memory.recording import Begin, Block, Computed, Coverage, Give, Line, Recording, Take
from trainmend.sizes import GIB, MIB

FORWARD, BACKWARD, UPDATE = (Line("train.py", number) for number in (20, 21, 22))


class Recorder:
    def __init__(self, **fields):
        self.recording = Recording(**fields)

    def take(self, size, kind="other", operator="mm", **fields):
        fields = {"shape": (size // 4,), "dtype": "float32", **fields}
        self.recording.blocks.append(Block(size, kind, operator, **fields))
        self.recording.events.append(Take(len(self.recording.blocks) - 1))
        return len(self.recording.blocks) - 1

    def compute(self, reads, size, kind, replayable=True, **fields):
        block = self.take(size, kind, **fields)
        self.recording.events.append(Computed("mm", tuple(reads), (block,), 1e-3, replayable))
        return block

    def give(self, *blocks):
        self.recording.events += map(Give, blocks)

    def begin(self, phase, step):
        self.recording.events.append(Begin(phase, step))


def training(*, layers=16, weight=20 * MIB, sample=4 * MIB, batch=32, head=None, leak=0, steps=3, **fields):
    """A stack of equal layers and a head, under Adam. Each layer keeps `sample` bytes for each sample."""
    fields.setdefault("coverage", Coverage(steps=steps, ending="enough"))
    job = Recorder(batch_size=batch, **fields)
    sizes = {f"Net.layers.{index}.linear": weight for index in range(layers)} | {"Net.head": head or weight}
    activation = {"per_sample": True, "shape": (batch, sample // 4)}
    job.begin("setup", 0)
    weights = {module: job.take(size, "parameters", module=module) for module, size in sizes.items()}
    for step in range(steps):
        job.begin("forward", step)
        kept = [job.take(batch * sample, line=FORWARD, **activation)]
        for module, block in weights.items():
            reads = (kept[-1], block)
            kept.append(
                job.compute(reads, batch * sample, "activations", module=module, line=FORWARD, **activation)
            )
        if leak:
            job.take(leak, operator="softmax", line=Line("train.py", 30))
        job.begin("backward", step)
        gradients = []
        for module in reversed(sizes):
            reads = kept[-2:]
            gradients.append(
                job.compute(reads, sizes[module], "gradients", False, module=module, line=BACKWARD)
            )
            job.give(kept.pop())
        job.begin("update", step)
        for module in sizes if step == 0 else ():
            for _ in range(2):
                job.take(sizes[module], "optimizer", module=module, line=UPDATE)
        job.give(job.take(weight, line=UPDATE), *kept, *gradients)
    return job.recording


def card_of(gib, **fields):
    return DEFAULT._replace(
        name="test-card", capacity=int(gib * GIB), context=512 * MIB, measured=True
    )._replace(**fields)


def plan_for(recording, card, rerun=lambda variant: None, **options):
    options = {"command": ["train.py"], "batch_arg": None, "language": "en", **options}
    return answer(recording, card, rerun, **options)

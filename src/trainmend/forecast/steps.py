"""The training steps within a recording, and the steps that would have followed them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

from trainmend.memory.recording import Begin, Block, Computed, EmptyCache, Give, Phase, Recording, Take

_MERE_STATE = 0.05  # a backward pass that takes less from an earlier forward one only reads a carried state


class Span(NamedTuple):
    phase: Phase
    step: int
    events: range


def phases(recording: Recording) -> list[Span]:
    begins = [(index, event) for index, event in enumerate(recording.events) if type(event) is Begin]
    bounds = [(0, Begin("setup", 0)), *begins, (len(recording.events), Begin("setup", 0))]
    return [Span(*begin, range(start, stop)) for (start, begin), (stop, _) in pairwise(bounds)]


def whole_steps(recording: Recording) -> list[range]:
    """The events of each step, from its first forward pass to the end of its update."""
    steps: list[range] = []
    start = None
    spans = phases(recording)
    for span, following in zip_longest(spans, spans[1:]):
        if start is None and span.phase in ("forward", "backward"):
            start = span.events.start
        elif start is not None and span.phase == "update" and not (following and following.phase == "update"):
            steps.append(range(start, span.events.stop))
            start = None
    return steps


def graphs(recording: Recording) -> list[Span]:
    """Each stretch from a forward pass to the last backward pass through it. A GAN's takes in an update."""
    found: list[Span] = []
    born: dict[int, int] = {}  # the start of the forward pass that made each activation
    latest = None
    for span in phases(recording):
        events = recording.events[span.events.start : span.events.stop]
        if span.phase == "forward":
            latest = span.events.start
            born.update((event.block, latest) for event in events if type(event) is Take)
        elif span.phase == "backward" and latest is not None:
            read = {block for event in events if type(event) is Computed for block in event.reads}
            saved: Counter[int] = Counter()
            for event in events:
                if type(event) is Give and event.block in read and event.block in born:
                    saved[born[event.block]] += recording.blocks[event.block].size
            least = saved.total() * _MERE_STATE
            start = min((start for start, size in saved.items() if size > least), default=latest)
            while found and found[-1].events.stop > start:
                start = min(start, found.pop().events.start)
            found.append(Span("backward", span.step, range(start, span.events.stop)))
    return found


def continued(recording: Recording, times: int) -> Recording:
    """The recording's requests, with its last step made so many `times` more.

    The first step is like no other, and the end of a recording may be the job's exit: neither is repeated.
    What a step leaves behind and the next does not free is taken to be made once.
    """
    steps = [step for step in whole_steps(recording)[1:] if step.stop < len(recording.events)]
    requests = (Take, Give, EmptyCache)
    if not steps:
        return replace(recording, events=[event for event in recording.events if type(event) in requests])
    start, stop = steps[-1].start, steps[-1].stop
    before, step, after = (
        [event for event in recording.events[part] if type(event) in requests]
        for part in (slice(start), slice(start, stop), slice(stop, None))
    )
    taken = {event.block: None for event in step if type(event) is Take}
    given = {event.block: None for event in step if type(event) is Give}
    inherited = [block for block in given if block not in taken]
    left = [block for block in taken if block not in given]
    heirs = _heirs(recording.blocks, inherited, left)
    lasting = {*inherited, *left}

    blocks, events = list(recording.blocks), before + step
    latest = {block: block for block in heirs.values()}
    for _ in range(times):
        previous, latest = latest, {}
        for event in step:
            if isinstance(event, Take | Give) and event.block in lasting:
                if event.block in heirs:
                    events.append(Give(previous[heirs[event.block]]))
                elif event.block in previous:
                    latest[event.block] = len(blocks)
                    events.append(Take(len(blocks)))
                    blocks.append(blocks[event.block])
            else:
                events.append(event)
    events += (
        Give(latest.get(event.block, event.block)) if type(event) is Give else event for event in after
    )
    return replace(recording, blocks=blocks, events=events)


def _heirs(blocks: list[Block], inherited: list[int], left: list[int]) -> dict[int, int]:
    """For each block that a step inherits and frees, the one that it leaves to the next in its place."""
    likenesses: tuple[Callable[[Block], Hashable], ...] = (
        lambda block: (block.kind, block.operator, block.module, block.size),
        lambda block: (block.kind, block.operator, block.module),  # batches may differ in shape
    )
    heirs: dict[int, int] = {}
    for likeness in likenesses:
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        paired = set(heirs.values())
        for block in left:
            if block not in paired:
                waiting[likeness(blocks[block])].append(block)
        for block in inherited:
            if block not in heirs and (alike := waiting[likeness(blocks[block])]):
                heirs[block] = alike.popleft()
    return heirs

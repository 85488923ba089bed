"""Memory over a step, by kind, in few enough samples to draw."""

from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from trainmend.forecast.peak import KINDS, changes
from trainmend.memory.allocator import Replay
from trainmend.memory.recording import Begin, Give, Kind, Phase, Recording, Take

_SAMPLES = 400


class Sample(NamedTuple):
    phase: Phase
    sizes: dict[Kind, int]
    reserved: int


class Timeline(NamedTuple):
    samples: tuple[Sample, ...]
    limit: int  # of the allocator


class _Span(NamedTuple):
    phase: Phase
    start: int
    stop: int


def timeline(recording: Recording, replay: Replay, limit: int, *, every_step: bool) -> Timeline:
    """The step of the peak. Each sample is the fullest moment of its stretch, so that peaks survive."""
    spans = _spans(recording)
    if not every_step:
        spans = _step_around(spans, replay.peak_at)
    # By the root of its length, so that an update of a few operators is still wide enough to see.
    whole = sum(sqrt(span.stop - span.start) for span in spans)
    phases: dict[int, list[Phase]] = {}
    for phase, start, stop in spans:
        length = stop - start
        count = max(1, round(_SAMPLES * sqrt(length) / whole))
        for first, last in pairwise(start + length * part // count for part in range(count + 1)):
            fullest = max(range(first, max(last, first + 1)), key=replay.allocated.__getitem__)
            phases.setdefault(fullest, []).append(phase)

    samples = []
    sizes = dict.fromkeys(KINDS, 0)
    for index, (event, change) in enumerate(changes(recording, replay)):
        if change and isinstance(event, Take | Give):
            sizes[recording.blocks[event.block].kind] += change
        for phase in phases.get(index, ()):
            stacked = {**sizes, "other": sizes["other"] + replay.allocated[index] - sum(sizes.values())}
            samples.append(Sample(phase, stacked, replay.reserved[index]))
    return Timeline(tuple(samples), limit)


def _spans(recording: Recording) -> list[_Span]:
    starts: list[tuple[Phase, int]] = [("setup", 0)]
    for index, event in enumerate(recording.events):
        if type(event) is Begin and event.phase != starts[-1][0]:
            starts.append((event.phase, index))
    stops = [*(start for _, start in starts[1:]), len(recording.events)]
    return [
        _Span(phase, start, stop) for (phase, start), stop in zip(starts, stops, strict=True) if stop > start
    ]


def _step_around(spans: list[_Span], moment: int) -> list[_Span]:
    """Setting up goes with the step after it, and validation with the step before."""
    step: list[_Span] = []
    for span in spans:
        if span.phase == "forward" and any(earlier.phase == "update" for earlier in step):
            if span.start > moment:
                break
            step = []
        step.append(span)
    return step

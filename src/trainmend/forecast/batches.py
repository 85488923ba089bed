"""The same job at another batch size, and the largest that fits."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

from trainmend.cards import Card
from trainmend.forecast.fitting import holds, lengthened, margin, room_on
from trainmend.forecast.levels import levels
from trainmend.memory.allocator import replay
from trainmend.memory.recording import Block, Recording, fields_of

Rerun = Callable[[int], Recording | None]  # records the script at a batch size; None if that fails
_RERUNS = 3
_WASTE = 0.03  # about what the allocator loses at its limit
_PRECISION = 0.01
_NEAR_ENOUGH = 0.9  # of an estimate, for a batch that was seen to fit to be preferred to it
_ENDLESS = 1 << 62


def at_batch(recording: Recording, batch: int) -> Recording:
    """Scales what is in proportion to the batch. The events, and so their costs, stay as they are."""
    old = recording.batch_size
    if not old or batch == old:
        return recording
    blocks = [_scaled(block, batch, old) if block.per_sample else block for block in recording.blocks]
    return replace(recording, blocks=blocks, batch_size=batch)


def _scaled(block: Block, batch: int, old: int) -> Block:
    block = Block(*fields_of(block))  # several times as quick as `copy`
    block.size = -(-block.size * batch // old)
    if block.fallbacks:
        block.fallbacks = tuple(-(-size * batch // old) for size in block.fallbacks)
    if block.shape and block.shape[0] % old == 0:
        block.shape = (block.shape[0] // old * batch, *block.shape[1:])
    return block


def largest_batch(recording: Recording, card: Card, rerun: Rerun | None = None) -> int | None:
    """The largest batch that fits, to a percent: 0 if none does, and None if there is no telling."""
    estimate = _estimate(recording, card)
    if rerun is None or estimate is None:
        return estimate
    return _confirmed(recording, card, estimate, rerun)


def _estimate(recording: Recording, card: Card) -> int | None:
    if not recording.batch_size or not any(block.per_sample and block.size for block in recording.blocks):
        return None
    longer, room = lengthened(recording), room_on(card, recording)
    ceiling = _ceiling(longer, room)
    if ceiling is None:
        return None

    def runs(batch: int) -> bool:  # one of the replays that `holds` makes, and the likeliest to fail
        scaled = at_batch(longer, batch)
        return replay(scaled, max(0, room - margin(scaled, room))).failed_at is None

    # The answer for the batch that was recorded must agree with the verdict on it.
    good, bad = 0, ceiling + 1
    if recording.batch_size < bad:
        good, bad = (recording.batch_size, bad) if holds(longer, room) else (0, recording.batch_size)
    known, stride = good, max(1, int(bad * _WASTE))
    # From above, since a replay that fails ends early.
    while bad - good > max(1, good * _PRECISION):
        batch = max(bad - stride, (good + bad) // 2)
        good, bad = (batch, bad) if runs(batch) else (good, batch)
        stride *= 2
    while good > known and not holds(at_batch(longer, good), room):
        good = max(known, good - max(1, int(good * _PRECISION)))
    return good


def _ceiling(recording: Recording, room: int) -> int | None:
    """The largest batch for an allocator that wastes nothing; None if it has no bound."""
    assert recording.batch_size
    fixed, scaling = levels(recording, _is_fixed), levels(recording, lambda block: block.per_sample)
    if max(fixed) > room:
        return 0
    pairs = zip(fixed, scaling, strict=True)
    return min(((room - base) * recording.batch_size // more for base, more in pairs if more), default=None)


def _is_fixed(block: Block) -> bool:
    return not block.per_sample


def _confirmed(recording: Recording, card: Card, estimate: int, rerun: Rerun) -> int:
    """Corrects an estimate by recordings near it, which catch what does not grow in proportion."""
    assert recording.batch_size
    seen = {recording.batch_size: recording}
    good, bad = (
        (recording.batch_size, _ENDLESS) if estimate >= recording.batch_size else (0, recording.batch_size)
    )
    for _ in range(_RERUNS):
        batch = max(estimate, 1)
        if not good < batch < bad or batch <= good * (1 + _PRECISION):
            return good
        other = rerun(batch)
        # A dataset smaller than the batch, for one, gives a recording of something else.
        if other is None or other.batch_size != batch or (near := _estimate(other, card)) is None:
            return estimate
        seen[batch] = other
        good, bad = (batch, bad) if near >= batch else (good, batch)
        estimate = max(good, min(_allowing_for_curve(seen, batch, near, card), bad - 1))
    return good if good >= estimate * _NEAR_ENOUGH else estimate


def _allowing_for_curve(seen: dict[int, Recording], batch: int, estimate: int, card: Card) -> int:
    """`estimate` is scaled from `batch`. If scaling misses the other recordings, fit them a parabola."""
    latest = seen[batch]
    peaks = {size: max(levels(each)) for size, each in seen.items()}
    misses = (abs(max(levels(at_batch(latest, size))) - peak) for size, peak in peaks.items())
    if max(misses) <= _PRECISION * peaks[batch]:
        return estimate
    target = max(levels(at_batch(latest, estimate))) if estimate else room_on(card, latest) * (1 - _WASTE)
    if len(peaks) < 3:
        peaks[0] = max(levels(seen[min(seen)], _is_fixed))
    points = sorted(peaks, key=lambda size: abs(size - batch))[:3]

    def peak_at(size: int) -> float:
        return sum(peaks[x] * math.prod((size - y) / (x - y) for y in points if y != x) for x in points)

    return bisect_right(range(1, 2 * max(estimate, batch)), target, key=peak_at)

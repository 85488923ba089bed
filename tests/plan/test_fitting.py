import random
from dataclasses import replace

import pytest
from plan.allocator_jobs import Job, card_with, chain, real_trace

from trainmend.cards import DEFAULT
from trainmend.forecast.fitting import judge
from trainmend.forecast.levels import levels
from trainmend.forecast.steps import continued, whole_steps
from trainmend.memory.allocator import least_limit, replay
from trainmend.memory.recording import Recording
from trainmend.sizes import GIB, MIB

NEAR_THE_LIMIT = ["gpt2-8-fp32", "r50d-128-fp32", "unet2d-16", "vgg16-16-500"]


@pytest.mark.parametrize("name", NEAR_THE_LIMIT)
def test_real_runs_near_the_limit(name):
    recording, (_, *runs) = real_trace(name)
    for run in runs:
        card = card_with(run["cap_gib"] * GIB)
        fit = judge(recording, card)
        assert fit.fits == (run["outcome"] == "ok") == (fit.needed <= card.capacity)


@pytest.mark.parametrize("name", NEAR_THE_LIMIT)
def test_a_run_that_dies_never_fits_for_a_small_error(name):
    recording, runs = real_trace(name)
    cap = max(run["cap_gib"] for run in runs if run["outcome"] == "oom")
    draw = random.Random(0)
    for _ in range(3):
        workspaces = draw.uniform(0.5, 1.5)
        blocks = [
            replace(b, size=int(b.size * (workspaces if b.fallbacks else 0.99))) for b in recording.blocks
        ]
        assert not judge(replace(recording, blocks=blocks), card_with(cap * GIB)).fits


@pytest.mark.parametrize(
    ("share", "fits", "close"),
    [(0.9, False, False), (0.98, False, True), (1.005, False, True), (1.03, True, True), (1.2, True, False)],
)
def test_close_calls_lie_on_either_side(share, fits, close):
    job = chain()
    fit = judge(job, card_with(least_limit(job) * share))
    assert (fit.fits, fit.close) == (fits, close)
    assert (fit.replay.failed_at is None) == (share > 1)


@pytest.mark.parametrize("fraction", [1.0, 0.25])
def test_what_is_needed_is_enough(fraction):
    job = replace(chain(), memory_fraction=fraction)
    needed = judge(job, DEFAULT).needed
    assert needed > least_limit(job) / fraction
    assert judge(job, DEFAULT._replace(capacity=needed)).fits
    assert not judge(job, DEFAULT._replace(capacity=int(needed * 0.98))).fits


def test_a_card_smaller_than_its_context():
    assert not judge(chain(), card_with(-MIB)).fits
    assert judge(Recording(), DEFAULT).fits


def test_further_steps_repeat_the_last_one():
    job = chain()
    assert len(whole_steps(job)) == 3
    assert replay(continued(job, 2)).allocated == replay(continued(chain(steps=5), 0)).allocated
    assert levels(continued(job, 2))[-1] == levels(job)[-1]


def test_fragmentation_after_the_steps_that_were_seen():
    """The result that a step keeps lands in the segment that the next one needs whole."""
    job, kept = Job(), []
    for step in range(2):
        job.begin("forward", step)
        if step:
            job.give(job.take(400 * MIB))
        job.begin("update", step)
        old, kept = kept, [job.take(40 * MIB)]
        job.give(*old)
    job.begin("forward", 2)
    assert replay(job, 600 * MIB).failed_at is None
    assert not judge(job, card_with(600 * MIB)).fits
    assert judge(job, card_with(600 * MIB)).close
    job.coverage.steps = 2  # and the script ended there
    assert judge(job, card_with(600 * MIB)).fits

from dataclasses import replace

import pytest
import torch
from plan.allocator_jobs import Job, card_with, chain

from trainmend.cards import DEFAULT
from trainmend.forecast import recomputing
from trainmend.forecast.levels import levels
from trainmend.forecast.recomputing import smallest, with_run
from trainmend.forecast.steps import whole_steps
from trainmend.forecast.tracing import trace_of
from trainmend.frameworks.torch.cuda import CudaMeter
from trainmend.frameworks.torch.updates.pieces import PIECE_BYTES
from trainmend.frameworks.torch.updates.pinned_store import PinnedStore
from trainmend.memory.simulation import UNLIMITED, simulate
from trainmend.sizes import GIB, MIB


def test_the_forecast_keeps_the_margins_of_a_live_run():
    assert recomputing.usable(16 * GIB) == CudaMeter.usable(None, 16 * GIB)
    assert PIECE_BYTES["cuda"] == recomputing._PIECE
    assert PinnedStore(torch.device("cpu")).in_transit == recomputing._IN_TRANSIT


@pytest.mark.parametrize("options", [{}, {"in_place": True}, {"replayable": False}])
def test_with_nothing_dropped_a_trace_peaks_as_its_recording_does(options):
    job = chain(**options)
    step, in_use = whole_steps(job)[-1], levels(job)
    outcome = simulate(trace_of(job, step, in_use[step.start]), UNLIMITED)
    assert (outcome.peak, outcome.time) == (max(in_use[step.start : step.stop]), 0)


@pytest.mark.parametrize("in_place", [False, True])
def test_less_memory_costs_more_time(in_place):
    job = chain(batch=128, layers=32, in_place=in_place)
    cards = [card_with(room * GIB) for room in (16, 6, 3)]
    rescues = [with_run(job, card) for card in cards]
    assert 1 == rescues[0].slowdown < rescues[1].slowdown < rescues[2].slowdown < 2.5
    assert all(rescue.peak <= card.capacity for rescue, card in zip(rescues, cards, strict=True))
    assert {rescue.relief for rescue in rescues} == {"none"}


def test_what_cannot_be_replayed_is_not_dropped():
    job = chain(batch=128, layers=32, replayable=False)
    assert with_run(job, card_with(6 * GIB)) is None
    assert smallest(job, DEFAULT) > 8 * GIB


@pytest.mark.parametrize(("room", "relief"), [(24, "none"), (18, "pieces"), (10, "host"), (7, None)])
def test_the_mildest_relief_that_works(room, relief):
    rescue = with_run(chain(batch=1, weight=256 * MIB), card_with(room * GIB))
    assert (rescue and rescue.relief) == relief
    assert relief != "host" or rescue.slowdown > 1


@pytest.mark.parametrize("options", [{"batch": 128}, {"batch": 1, "weight": 256 * MIB}, {"steps": 1}])
def test_the_smallest_budget_works(options):
    job = chain(**options)
    budget = smallest(job, DEFAULT)
    assert with_run(job, DEFAULT._replace(capacity=budget))
    assert not with_run(job, DEFAULT._replace(capacity=int(budget * 0.7)))


def test_validation_gets_no_help():
    job = chain(batch=128)
    assert with_run(job, card_with(3 * GIB))
    job.begin("validation", 3)
    job.give(job.take(4 * GIB))
    assert with_run(job, card_with(3 * GIB)) is None


def test_a_graph_that_outlives_an_update():
    """As in a GAN, whose generator runs before the discriminator's step."""
    job = Job()
    job.begin("forward", 0)
    saved = [job.compute([], 256 * MIB)]
    for _ in range(16):
        saved.append(job.compute(saved[-1:], 256 * MIB))
    for phase, step in ("backward", 0), ("update", 0), ("forward", 1), ("backward", 1):
        job.begin(phase, step)
    for block in reversed(saved):
        job.give(job.compute([block], 256 * MIB), block)
    job.begin("update", 1)
    assert with_run(job, card_with(3 * GIB)).slowdown > 1


def test_jobs_that_run_does_not_help():
    assert with_run(replace(chain(), sharded=True), DEFAULT) is None
    job = Job()
    job.take(GIB)
    assert with_run(job, DEFAULT) is None
    assert smallest(job, DEFAULT) == GIB + DEFAULT.context

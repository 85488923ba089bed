import math
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory.chains import UNIT, Layer, chain, network, residual_blocks
from memory.exact import least_time

from trainmend.memory.graph import UNREPEATABLE, Advice
from trainmend.memory.offload import Host
from trainmend.memory.planning import make_plan
from trainmend.memory.simulation import UNLIMITED, simulate
from trainmend.memory.trace import Loaded, Made, Ran, Released, Saved, Unsaved


def planned(trace, units, host=None):
    plan = make_plan(trace, units * UNIT, host, seconds=math.inf)
    return simulate(trace, units * UNIT, plan=plan, host=host)


def small_networks(count):
    """Each with a limit under which something must be replayed, and the least time for that."""
    draw = random.Random(0)
    while count:
        layers = []
        for index in range(draw.randint(5, 9)):
            inputs = {index - 1, draw.randrange(index) if draw.random() < 0.3 else index - 1} if index else ()
            cost = draw.choice([1, 3, 10, 30, 100])
            layers.append(Layer(sorted(inputs), draw.randint(1, 8), cost, draw.random() < 0.8))
        units = int(simulate(network(layers), UNLIMITED).peak / UNIT * draw.uniform(0.45, 0.9))
        if least := least_time(layers, units):
            count -= 1
            yield layers, units, least


def test_plans_against_an_exact_solver():
    ratios = []
    for layers, units, least in small_networks(150):
        step = 3 * sum(layer.cost for layer in layers)
        ratios.append((step + planned(network(layers), units).time) / (step + least))
    assert min(ratios) == 1
    assert ratios.count(1) >= 0.9 * len(ratios)
    assert statistics.mean(ratios) < 1.003
    assert max(ratios) < 1.1


def test_the_exact_solver_on_a_chain_worked_by_hand():
    layers = [Layer([index - 1] if index else [], 1, 1) for index in range(4)]
    # In two units, the last but one stays; then the first two are made, and stay.
    assert [least_time(layers, units) for units in (4, 3, 2, 1)] == [0, 1, 2, None]


def test_a_job_that_fits_has_an_empty_plan():
    assert make_plan(chain([1] * 10), 10 * UNIT) == {}


def test_a_stream_that_autograd_does_not_save_is_kept_rather_than_remade_through_costly_layers():
    trace = residual_blocks(8, stream_is_saved=False)
    assert planned(trace, 50).time < simulate(trace, 50 * UNIT).time / 2


@pytest.mark.parametrize("blocks", [4, 12])
def test_no_slower_than_checkpointing_the_first_blocks_by_hand(blocks):
    trace = residual_blocks(blocks)
    for checkpointed in range(2, blocks + 1):
        # A checkpointed block keeps its input, and comes back whole.
        units = 1 + 11 * (blocks - checkpointed) + checkpointed + (11 if checkpointed == blocks else 1)
        assert planned(trace, max(units, checkpointed + 12)).time <= checkpointed * 83


def test_a_long_chain_is_replayed_once_in_square_root_memory():
    trace = chain([1] * 400)
    assert simulate(trace, 32 * UNIT, plan=make_plan(trace, 32 * UNIT, seconds=0.0)).time <= 400


def test_copies_that_hide_replace_replays():
    trace, host = chain([10] * 40), Host(rate=UNIT / 10, room=UNLIMITED, hides=True)
    assert (planned(trace, 24).time, planned(trace, 24, host).time) == (160, 0)


def test_a_slow_link_is_used_only_as_far_as_it_hides():
    trace, host = chain([10] * 40), Host(rate=UNIT / 80, room=UNLIMITED, hides=True)
    plan = make_plan(trace, 24 * UNIT, host, seconds=math.inf)
    sent = sum(advice.lead is not None for advice in plan.values())
    assert 2 <= sent <= 4
    assert simulate(trace, 24 * UNIT, plan=plan, host=host).time == 10 * (16 - sent)


@pytest.mark.parametrize(("room", "hides", "time"), [(5, True, 110), (0, True, 160), (99, False, 160)])
def test_the_hosts_room_is_respected_and_a_copy_that_cannot_hide_is_not_planned(room, hides, time):
    assert planned(chain([10] * 40), 24, Host(UNIT, room * UNIT, hides)).time == time


def test_what_cannot_be_replayed_is_offloaded_when_nothing_else_will_do():
    trace = []
    for index in range(6):
        made = Made((), ((index, UNIT),), index, UNREPEATABLE, 0)
        trace += [Ran(UNIT, 0, 1), made, Saved(index, index), Released(index)]
    for index in reversed(range(6)):
        trace += [Loaded(index, index), Ran(0, 0, 1), Released(index), Unsaved(index, index)]
    assert simulate(trace, 4 * UNIT) is None
    assert simulate(trace, 4 * UNIT, host=Host(UNIT, UNIT, hides=False)) is None
    assert simulate(trace, 4 * UNIT, host=Host(UNIT, 2 * UNIT, hides=False)).time == 4


advice = st.builds(Advice, st.none() | st.floats(0, 1), st.booleans(), st.none() | st.integers(0, 20))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 20), advice), st.integers(8, 50), st.booleans())
def test_no_advice_makes_a_schedule_pass_its_limit(plan, units, hides):
    outcome = simulate(residual_blocks(4), units * UNIT, plan=plan, host=Host(UNIT, 9 * UNIT, hides))
    assert outcome.peak <= units * UNIT if outcome else units < 12

import random
import re
import sys

import pytest
import torch
from lookout import leak_jobs as jobs
from lookout.forked import run_all
from run.launching import reported, script

from trainmend.lookout.leaks.growth import Trend
from trainmend.sizes import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the host's memory is read on Linux only")
_NEEDS_A_TRACER = {"through_another_name", "one_of_two_lines", "without_keeping_more"}
_BEGINS_AT = {"late": 300}
_SLOW = {"every_tenth_step", "varying_lengths", "batches_from_a_worker", "python_floats"}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    everything = {
        **jobs.LEAKING,
        **jobs.DYING,
        **{f"healthy_{name}": job for name, job in jobs.HEALTHY.items()},
    }
    return run_all(tmp_path_factory.mktemp("torch"), "torch", jobs.TORCH, everything, ["torch._dynamo"])


@pytest.fixture(scope="module")
def with_trainers(tmp_path_factory):
    heavy = ["lightning", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"]
    everything = {**jobs.LEAKING_TRAINERS, **jobs.HEALTHY_TRAINERS}
    return run_all(tmp_path_factory.mktemp("trainers"), "torch", jobs.TRAINERS, everything, heavy)


@pytest.fixture(scope="module")
def with_paddle(tmp_path_factory):
    pytest.importorskip("paddle")
    everything = {
        **jobs.LEAKING_PADDLE,
        **{f"healthy_{name}": job for name, job in jobs.HEALTHY_PADDLE.items()},
    }
    return run_all(tmp_path_factory.mktemp("paddle"), "paddle", jobs.PADDLE, everything)


def assert_blames_the_marked_line(outcome, cause="host-memory.exhausted"):
    (alarm,) = outcome.alarms
    assert (alarm.cause, alarm.place.line, outcome.faults) == (cause, outcome.line("keeps"), {})
    assert all(str(alarm.place) in text and "\n" not in text for text in alarm.text)


def assert_is_quiet(outcome):
    assert (outcome.alarms, outcome.error, outcome.faults) == ([], None, {})


@pytest.mark.parametrize("name", jobs.LEAKING)
def test_a_leak_is_traced_to_its_line(outcomes, name):
    if name in _NEEDS_A_TRACER and sys.version_info < (3, 11):
        pytest.skip("Python 3.10 is not traced")
    assert outcomes[name].error is None
    assert_blames_the_marked_line(outcomes[name])
    assert name in _SLOW or outcomes[name].alarmed_at - _BEGINS_AT.get(name, 0) <= 80


@pytest.mark.parametrize("name", jobs.DYING)
def test_a_job_is_told_before_it_dies(outcomes, name):
    assert "can't allocate memory" in outcomes[name].error
    assert_blames_the_marked_line(outcomes[name])


def test_the_alarm_gives_the_rate_and_the_steps_that_are_left(outcomes):
    outcome = outcomes["buffer_that_cannot_fill"]
    size, steps = re.search(r"by ([\d.]+) MiB.* about (\d+) steps", outcome.alarms[0].text.en).groups()
    (kept, *_) = outcome.scene.tensors
    assert float(size) == pytest.approx(1, rel=0.3)
    assert 0.5 < (outcome.alarmed_at + int(steps)) / kept.count < 1.5


def test_only_a_kept_graph_gets_the_advice_to_detach(outcomes):
    assert ".detach()` instead" in outcomes["list_of_graphs"].alarms[0].text.en
    assert "instead" not in outcomes["arrays"].alarms[0].text.en


@pytest.mark.parametrize("name", jobs.HEALTHY)
def test_a_healthy_job_raises_no_alarm(outcomes, name):
    assert_is_quiet(outcomes[f"healthy_{name}"])


@pytest.mark.parametrize("name", jobs.LEAKING_TRAINERS)
def test_a_leak_under_a_trainer(with_trainers, name):
    assert_blames_the_marked_line(with_trainers[name])


@pytest.mark.parametrize("name", jobs.HEALTHY_TRAINERS)
def test_a_healthy_job_under_a_trainer(with_trainers, name):
    assert_is_quiet(with_trainers[name])


@pytest.mark.parametrize("name", jobs.LEAKING_PADDLE)
def test_a_leak_in_paddle(with_paddle, name):
    assert_blames_the_marked_line(with_paddle[name])


@pytest.mark.parametrize("name", jobs.HEALTHY_PADDLE)
def test_a_healthy_job_in_paddle(with_paddle, name):
    assert_is_quiet(with_paddle[f"healthy_{name}"])


def climbs_in(levels):
    trend = Trend()
    return [climb for step, level in enumerate(levels) for climb in trend.add(step, level)]


def test_a_slow_climb_is_found_under_noise():
    noise = random.Random(0)
    climbs = climbs_in(step * MIB // 10 + noise.randrange(200 * MIB) for step in range(5000))
    assert climbs[-1].rate == pytest.approx(MIB / 10, rel=0.3)


def test_a_jump_is_no_climb_and_a_cycle_is_one_only_once():
    assert not climbs_in(MIB * (1 + 500 * (step > 50)) for step in range(1000))
    cycles = [step % 64 * MIB for step in range(1024)]
    assert climbs_in(cycles) == climbs_in(cycles[:64])


def test_under_a_budget_the_leak_is_told_from_recomputation(tmp_path):
    source = """
        import torch
        from torch import nn
        model = nn.Sequential(*(layer for _ in range(16) for layer in (nn.Linear(32, 32), nn.Tanh())))
        optimizer, kept = torch.optim.SGD(model.parameters(), 0.01), []
        for step in range(44):
            optimizer.zero_grad()
            model(torch.randn(16384 if step < 20 else 64, 32)).mean().backward()
            optimizer.step()
            if step >= 20:
                kept.append(torch.ones(1 << 18))
    """
    done, _ = reported(tmp_path, "--memory", "58MB", script(tmp_path, source), env={"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    assert "recomputed" in done.stderr
    (steps,) = re.findall(r"job\.py:11 keeps it in kept.* about (\d+) steps", " ".join(done.stderr.split()))
    assert int(steps) < 60  # by the budget, and not by the host


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_leak_on_cuda(tmp_path):
    prelude = """
        import collections, torch
        model = torch.nn.Sequential(torch.nn.Linear(8, 512), torch.nn.Tanh()).cuda()
        def train_step():
            model(torch.randn(64, 8, device="cuda")).mean().backward()
    """
    cases = {
        "leaks": """
            total = 0
            for step in range(60):
                train_step()
                total += model(torch.randn(8192, 8, device="cuda")).mean()  # keeps
        """,
        "fills": """
            replay = collections.deque(maxlen=40)
            for step in range(60):
                train_step()
                replay.append(torch.ones(1 << 22, device="cuda"))
        """,
    }
    outcomes = run_all(tmp_path, "torch", prelude, cases)
    assert_blames_the_marked_line(outcomes["leaks"], "gpu-memory.leak")
    assert "16 MiB" in outcomes["leaks"].alarms[0].text.en
    assert_is_quiet(outcomes["fills"])

"""Real training scripts learn the same under `trainmend run`, inside a budget that they would exceed."""

import sys

import pytest
from run.launching import run
from scripts import changing, lit, lora
from scripts.measure import digest
from scripts.starting import TESTS, command, results

from trainmend.sizes import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts read /proc")
CHANGING = ["unfreezing", "second_model", "body_and_heads", "deepening", "refitting"]


@pytest.mark.parametrize(
    ("script", "options", "budget"),
    [
        pytest.param(lora, {"batch": 16, "length": 192, "layers": 6}, 120 * MIB, id="lora"),
        pytest.param(lit, {"points": 8192}, 120 * MIB, id="lightning"),
    ],
)
def test_the_same_training_inside_the_budget(script, options, budget):
    done = run("--memory", budget, *command(script, options), cwd=TESTS, env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    learnt, peak = results(done.stdout)
    assert peak <= budget
    assert "is recomputed" in done.stderr
    assert learnt == digest(script, options)


@pytest.mark.parametrize("job", CHANGING)
def test_the_budget_holds_as_the_job_changes(job):
    done = run("--memory", "150MB", *command(changing, {"job": job}), cwd=TESTS)
    assert done.returncode == 0, done.stderr
    assert results(done.stdout)[1] <= 150 * MIB
    assert "more than its budget" not in done.stderr


def test_growth_that_could_not_be_foreseen_wakes_the_engine_afterwards():
    code = """if True:
        from scripts import changing
        from trainmend.frameworks.torch import watch
        watch._CHECKS_SHARE = float("inf")  # read the meter at every pass, however short
        changing.thickening()
    """
    done = run("--memory", "150MB", "-c", code, cwd=TESTS)
    assert 0 <= done.stderr.find("more than its budget") < done.stderr.find("is recomputed")


def test_with_no_flag_a_job_trains_within_its_ulimit():
    code = """if True:
        import resource
        from scripts import changing, measure
        resource.setrlimit(resource.RLIMIT_DATA, (measure.status("VmData") + (200 << 20),) * 2)
        changing.growing()
    """
    done = run("-c", code, cwd=TESTS, env={"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    assert ("is recomputed" in done.stderr, done.stderr.count("\n")) == (True, 2)

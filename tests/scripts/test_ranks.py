"""Two gloo ranks on loopback."""

import subprocess
import sys

import pytest
from run.launching import ENVIRONMENT, RUN
from scripts import ranks
from scripts.starting import TESTS, command, results

from trainmend.sizes import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts read /proc")
BUDGET = 120 * MIB


def on_two_ranks(launcher, store, **options):
    """Each rank's digest, peak and stderr."""
    environment = ENVIRONMENT | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    words = [*launcher, *command(ranks, {"store": str(store), **options})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(words, cwd=TESTS, env=environment | {"RANK": rank}, **pipes) for rank in "01"
    ]
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.terminate()
    assert [process.returncode for process in processes] == [0, 0], outputs
    return zip(*((*results(stdout), stderr) for stdout, stderr in outputs), strict=True)


def test_ddp_with_shared_batch_statistics(tmp_path):
    expected, unaided, _ = on_two_ranks([sys.executable], tmp_path / "plain", wrapper="ddp", side=64)
    launcher = [*RUN, "--memory", str(BUDGET)]
    learnt, peaks, said = on_two_ranks(launcher, tmp_path / "ours", wrapper="ddp", side=64)
    assert learnt == expected
    assert max(peaks) <= BUDGET < min(unaided)
    assert [stderr.count("is recomputed") for stderr in said] == [1, 0]


@pytest.mark.parametrize("wrapper", ["fsdp", "fully_shard"])
def test_fsdp_is_declined_in_one_line_and_trains_as_before(wrapper, tmp_path):
    expected, _, _ = on_two_ranks([sys.executable], tmp_path / "plain", wrapper=wrapper, side=4)
    learnt, _, said = on_two_ranks([*RUN, "--memory", "1MB"], tmp_path / "ours", wrapper=wrapper, side=4)
    assert learnt == expected
    [line] = [line for line in said[0].splitlines() if line.startswith("trainmend:")]
    assert "FSDP" in line

import pytest
from plan.allocator_jobs import NAMES, real_trace

from trainmend.memory.allocator import least_limit, replay
from trainmend.sizes import GIB


@pytest.mark.parametrize("name", NAMES)
def test_peaks_are_exact(name):
    recording, (run, *_) = real_trace(name)
    result = replay(recording)
    assert (result.peak_allocated, result.peak_reserved) == (run["peak_allocated"], run["peak_reserved"])


@pytest.mark.parametrize("name", [name for name in NAMES if len(real_trace(name)[1]) > 1])
def test_capped_runs_follow_from_the_uncapped_trace(name):
    recording, (_, *runs) = real_trace(name)
    least = least_limit(recording)
    for run in runs:
        limit = int(run["cap_gib"] * GIB)
        result = replay(recording, limit)
        assert (result.failed_at is None) == (run["outcome"] == "ok")
        assert result.peak_allocated == pytest.approx(run["peak_allocated"], rel=0.001)
        assert result.peak_reserved == pytest.approx(run["peak_reserved"], rel=0.001)
        assert run["outcome"] == "ok" or least > limit

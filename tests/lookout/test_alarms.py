import functools
from importlib.util import find_spec

import pytest
from lookout.steps_runner import cases_in, outcomes

CASES = cases_in("alarm_cases")
PADDLE = pytest.param("paddle", marks=pytest.mark.skipif(not find_spec("paddle"), reason="needs Paddle"))


@functools.cache
def outcomes_in(framework):
    return outcomes(framework, "alarm_cases", CASES)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("framework", ["torch", PADDLE])
def test_alarm(framework, case):
    assert not (failure := outcomes_in(framework)[case]), failure

import functools
from importlib.util import find_spec

import pytest
from lookout.steps_runner import cases_in, outcomes


@functools.cache
def outcomes_in(framework):
    module = f"steps_of_{framework}"
    return outcomes(framework, module, cases_in(module))


@pytest.mark.parametrize("case", cases_in("steps_of_torch"))
def test_pytorch(case):
    assert not (failure := outcomes_in("torch")[case]), failure


@pytest.mark.skipif(not find_spec("paddle"), reason="needs Paddle")
@pytest.mark.parametrize("case", cases_in("steps_of_paddle"))
def test_paddle(case):
    assert not (failure := outcomes_in("paddle")[case]), failure

import math

import pytest

from trainmend.memory.envelope import Envelope


def expected(envelope, *calls):
    envelope.start_pass()
    return [envelope.expect("model", shapes) for shapes in calls][-1]


@pytest.fixture
def envelope():
    envelope = Envelope()
    assert expected(envelope, ((8, 100),)) == math.inf
    envelope.learn(1000)
    return envelope


@pytest.mark.parametrize(
    ("calls", "size"),
    [
        ([((8, 100),)], 1100),
        ([((4, 50),)], 1100),
        ([((8, 200),)], 4400),
        ([((4, 200),)], 4400),
        ([((8, 100),)] * 3, 3300),
        ([((8, 100, 1),)], math.inf),
        ([((8, 100), (8,))], math.inf),
    ],
)
def test_what_is_expected_of_other_inputs(envelope, calls, size):
    assert expected(envelope, *calls) == pytest.approx(size)


def test_the_nearest_measured_pass_counts(envelope):
    expected(envelope, ((8, 200),))
    envelope.learn(2000)
    assert expected(envelope, ((8, 150),)) == pytest.approx(2200)
    assert expected(envelope, ((8, 90),)) == pytest.approx(1100)

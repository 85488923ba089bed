import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from squeezing import DEVICES, assert_exact
from torch.nn import functional as F

from trainmend.memory.advisor import Advisor
from trainmend.memory.graph import Advice

OPERATORS = [
    lambda a, b, state: a * b,
    lambda a, b, state: a + b,
    lambda a, b, state: (a @ state["weight"]).tanh(),
    lambda a, b, state: F.dropout(a, 0.5),
    lambda a, b, state: F.dropout(a + 1, 0.5, inplace=True),
    lambda a, b, state: (a + b).relu_(),
    lambda a, b, state: F.silu(a - b, inplace=True),
    lambda a, b, state: (a + 0).add_(b).mul_(b),
    lambda a, b, state: F.batch_norm(a, state["mean"], state["variance"], training=True),
    lambda a, b, state: F.batch_norm(a, state["mean"], state["variance"], training=False),
    lambda a, b, state: F.layer_norm(a, (8,)),
    lambda a, b, state: a.t().softmax(0),
    lambda a, b, state: torch.cat([a[:4], b[4:]]),
    lambda a, b, state: torch.where(a > 0, a, torch.randn_like(b)),
    lambda a, b, state: a.detach().sin() + b,
    lambda a, b, state: a + state["counter"].add_(1),
    lambda a, b, state: torch.zeros_like(a).copy_(b).sigmoid_(),
    lambda a, b, state: a.cumsum(0).sin() + b.cumsum(1).mul_(a),  # a running sum is never replayed
]
programs = st.lists(
    st.tuples(st.sampled_from(OPERATORS), st.integers(1, 6), st.integers(1, 30)), min_size=1, max_size=30
)
plans = st.lists(
    st.none() | st.builds(Advice, st.none() | st.floats(0, 1), st.booleans(), st.none() | st.integers(0, 9)),
    min_size=1,
    max_size=7,
)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(program=programs, allowance=st.integers(0, 3000), plan=plans, offload=st.booleans())
def test_any_graph_under_any_allowance_and_any_plan(device, program, allowance, plan, offload):
    def forward(state):
        values = [(torch.randn(8, 8, device=device) @ state["weight"]).sin()]
        for operator, near, far in program:
            values.append(operator(values[-min(near, len(values))], values[-min(far, len(values))], state))
        return values[-1].sin().sum() + values[len(values) // 2].sum(), values[-2].exp()

    def job():
        state = {name: torch.ones(8, device=device) for name in ("mean", "variance")}
        with torch.no_grad():
            state |= {"weight": torch.randn(8, 8, device=device), "counter": torch.zeros(8, device=device)}
        optimizer = torch.optim.SGD([state["weight"].requires_grad_()], lr=0.01)
        for _ in range(3):
            loss, _unused_head = forward(state)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return [loss, *state.values()]

    with mock.patch.object(Advisor, "advice", side_effect=itertools.cycle(plan)):
        assert_exact(job, allowance, replays=False, offload=offload)

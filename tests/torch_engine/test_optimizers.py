import pytest
import torch
from squeezing import DEVICES

from trainmend.frameworks.torch.optimizers import first_update

pytestmark = pytest.mark.usefixtures("no_stray_optimizers")


def weights_with_gradients(device):
    weights = [torch.nn.Parameter(torch.ones(shape, device=device)) for shape in ((64, 32), (16, 8))]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    return weights


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {}),
        ("Adam", {"amsgrad": True, "foreach": True}),
        ("Adam", {"fused": True}),
        ("RMSprop", {"momentum": 0.9}),
        ("Adagrad", {}),
    ],
)
def test_predicts_the_state_that_the_first_update_adds(name, options, device):
    weights = weights_with_gradients(device)
    optimizer = getattr(torch.optim, name)(weights, lr=0.1, **options)

    def state():
        return sum(
            value.nbytes for each in optimizer.state.values() for value in each.values() if value.dim()
        )

    before, update = state(), first_update(weights[0].device, 0)
    assert all((weight == 1).all() for weight in weights)
    assert state() == before
    optimizer.step()
    assert (update.state, update.doubtful) == (state() - before, 0)


def test_a_resumed_optimizer_adds_no_state_and_is_left_as_it_was():
    weights = weights_with_gradients("cpu")
    optimizer = torch.optim.Adam(weights)
    optimizer.step()
    update = first_update(weights[0].device, 0)
    assert (update.state, update.doubtful) == (0, 0)
    assert [state["step"] for state in optimizer.state.values()] == [1, 1]


def test_foreach_needs_a_temporary_for_every_weight_at_once():
    weights = weights_with_gradients("cpu")
    _optimizer = torch.optim.Adam(weights, foreach=True)
    assert first_update(weights[0].device, 0).scratch == sum(weight.nbytes for weight in weights)


def test_the_jobs_own_optimizer_and_hooks_are_never_run():
    calls = []

    class Theirs(torch.optim.SGD):
        def step(self, closure=None):
            calls.append("step")

    mine, theirs = weights_with_gradients("cpu"), weights_with_gradients("cpu")
    optimizers = torch.optim.SGD(mine, lr=0.1), Theirs(theirs, lr=0.1)
    optimizers[0].register_step_post_hook(lambda *_: calls.append("hook"))
    update = first_update(mine[0].device, 0)
    assert calls == []
    assert update.state == 0
    assert update.doubtful >= 2 * sum(weight.nbytes for weight in theirs)

import pytest
import torch
from squeezing import DEVICES

from trainmend.frameworks.torch.optimizers import first_updates
from trainmend.frameworks.torch.updates import file_store, thinned
from trainmend.frameworks.torch.updates.pieces import PIECE_BYTES

pytestmark = pytest.mark.usefixtures("no_stray_optimizers")


def first_update(device, before):
    return first_updates(device, before)[0]


def weights_with_gradients(device, shapes=((64, 32), (16, 8))):
    weights = [torch.nn.Parameter(torch.ones(shape, device=device)) for shape in shapes]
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


@pytest.fixture(params=DEVICES)
def large(request, monkeypatch):
    """Weights of 2 MiB, 256 KiB and 1 KiB, to be updated in pieces of 256 KiB."""
    monkeypatch.setitem(PIECE_BYTES, request.param, 256 << 10)
    return weights_with_gradients(request.param, [(512, 1024), (256, 256), (256,)])


def reliefs(weights):
    return {update.relief: update for update in first_updates(weights[0].device, 7)}


def test_each_relief_has_its_own_state_and_scratch(large):
    _optimizer = torch.optim.Adam(large, foreach=True)
    total, ways = sum(weight.nbytes for weight in large), reliefs(large)
    assert [(way.relief, way.before, way.state, way.doubtful) for way in ways.values()] == [
        ("none", 7, 2 * total, 0),
        ("pieces", 7, 2 * total, 0),
        ("host", 7, 2 * large[2].nbytes, 0),
    ]
    assert ways["none"].scratch == total
    assert ways["pieces"].scratch == 3 * (256 << 10)  # a temporary, and a slice's two new moments
    assert ways["host"].scratch == (7 if large[0].is_cuda else 5) * (256 << 10)


def test_resumed_state_would_leave_the_device(large):
    optimizer = torch.optim.Adam(large)
    optimizer.step()
    assert reliefs(large)["host"].state == -2 * (large[0].nbytes + large[1].nbytes)


def test_a_rehearsal_is_not_itself_thinned(large):
    _optimizer = torch.optim.Adam(large)
    expected = reliefs(large)
    with thinned(large[0].device, "host", pytest.fail):
        assert reliefs(large) == expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("SGD", {}, ["none"]),
        ("SGD", {"weight_decay": 0.1}, ["none", "pieces"]),
        ("Adam", {"fused": True}, ["none", "host"]),
        ("ASGD", {}, ["none", "pieces", "host"]),
        ("LBFGS", {}, ["none"]),
    ],
)
def test_only_reliefs_that_gain_something_are_offered(name, options, expected, large):
    _optimizer = getattr(torch.optim, name)(large, lr=0.1, **options)
    assert list(reliefs(large)) == expected


def test_the_host_is_not_offered_without_a_disk(monkeypatch):
    monkeypatch.setattr(file_store, "directory_for", lambda size: None)
    _optimizer = torch.optim.Adam(weights := weights_with_gradients("cpu", [(256, 256)]))
    assert "host" not in reliefs(weights)

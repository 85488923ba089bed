import pytest
import torch
from squeezing import DEVICES, outcome, squeezed

from trainmend.memory.offload import Offloader

pytestmark = [pytest.mark.usefixtures("deterministic"), pytest.mark.parametrize("device", DEVICES)]


@torch.library.custom_op("trainmend_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


opaque.register_autograd(lambda context, grad: grad)


def gradient(device, between):
    hidden = weight = torch.randn(64, 64, device=device, requires_grad=True)
    for _ in range(6):
        hidden = between(opaque(hidden))
    loss = hidden.sum()
    del hidden
    loss.backward(retain_graph=True)
    loss.backward()
    return [weight.grad]


def overwrite_after_a_replay_has_read_it(x):
    y = (x * 2).sin() + x.cos().detach()
    return y * x.mul_(3).sin()


@pytest.mark.parametrize(
    "between", [torch.sin, lambda x: x.sin().exp(), overwrite_after_a_replay_has_read_it]
)
def test_what_no_replay_can_make_goes_to_the_host(device, between):
    expected = outcome(lambda: gradient(device, between))
    with squeezed(offload=True) as heard:
        assert outcome(lambda: gradient(device, between)) == expected
        assert heard.engine.session.keeper.scheduler.offloader.bytes == 0
    if between is not overwrite_after_a_replay_has_read_it:
        assert heard.tallies[0].offloaded == 6 * 64 * 64 * 4


def test_a_fetch_that_the_allocator_refuses_is_tried_again(device, monkeypatch):
    refusals, real = [torch.OutOfMemoryError()], Offloader.fetch

    def fetch(offloader, value):
        if refusals:
            raise refusals.pop()
        return real(offloader, value)

    monkeypatch.setattr(Offloader, "fetch", fetch)
    expected = outcome(lambda: gradient(device, torch.sin))
    with squeezed(allowance=3 * 64 * 64 * 4, offload=True):
        assert outcome(lambda: gradient(device, torch.sin)) == expected
    assert not refusals


def test_nothing_is_offloaded_unless_asked(device):
    with squeezed() as heard:
        gradient(device, torch.sin)
    assert [tally.offloaded for tally in heard.tallies] == [0, 0]

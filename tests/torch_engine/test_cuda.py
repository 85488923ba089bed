"""What only a GPU has: an allocator with a cap, which refuses where Linux would let a job grow."""

import contextlib

import pytest
import torch
from squeezing import Heard, assert_exact, meter_for, outcome
from torch import nn

from trainmend.frameworks.torch import tape
from trainmend.frameworks.torch.cuda import CudaMeter, context_size
from trainmend.frameworks.torch.engine import Engine
from trainmend.frameworks.torch.hooks import installed
from trainmend.frameworks.torch.terms import Terms
from trainmend.memory.resident import ResidentMeter
from trainmend.sizes import GIB, MIB

pytestmark = pytest.mark.usefixtures("deterministic", "no_stray_optimizers")
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda", 0)


def train(device, rows, steps=3):
    layers = (nn.Sequential(nn.Linear(256, 256), nn.SiLU(), nn.Dropout()) for _ in range(16))
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(rows, 256, device=device)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


@contextlib.contextmanager
def within(budget, **terms):
    heard = Heard()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with installed(engine := Engine(Terms(budget, SystemExit, **terms), meter_for, heard)):
        try:
            yield heard
        finally:
            engine.give_all_back()
    assert not heard.reasons


def test_the_cap_gives_way_to_our_own_books(monkeypatch):
    capped, real = [True], tape.checksum

    def checksum(storage):
        if capped:
            raise torch.OutOfMemoryError
        return real(storage)

    monkeypatch.setattr(tape, "checksum", checksum)
    monkeypatch.setattr(ResidentMeter, "relent", lambda _: bool(capped) and capped.pop())
    assert_exact(lambda: train("cpu", 8, steps=1))
    assert not capped


@gpu
@pytest.mark.parametrize("offload", [False, True])
def test_the_allocator_stays_under_the_budget(offload):
    expected = outcome(lambda: train(CUDA, 65536))
    torch.cuda.empty_cache()
    budget = context_size(CUDA) + torch.cuda.memory_reserved() + GIB
    with within(budget, offload=offload) as heard:
        assert outcome(lambda: train(CUDA, 65536)) == expected
    assert heard.replays
    assert torch.cuda.max_memory_reserved() + context_size(CUDA) <= budget


@gpu
@pytest.mark.parametrize("offload", [False, True])
def test_a_budget_smaller_than_the_context_is_refused(offload):
    with within(30 * MIB, offload=offload), pytest.raises(SystemExit) as refused:
        train(CUDA, 64)
    assert refused.value.code.smallest > context_size(CUDA)


@gpu
def test_scratch_is_what_a_call_took_and_gave_back():
    meter = CudaMeter(CUDA)
    _, scratch = meter.measure(lambda: torch.ones(64 * MIB, dtype=torch.uint8, device=CUDA)[:1].clone())
    assert 64 * MIB <= scratch < 66 * MIB

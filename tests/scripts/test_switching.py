"""The engine falls asleep and wakes in the middle of whatever else the job is using."""

import contextlib
import copy
import io
import math
from unittest import mock

import pytest
import torch
from squeezing import outcome, squeezed
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from trainmend.frameworks.torch.watch import Watch
from trainmend.memory.envelope import Envelope

SMALL, LARGE = 4, 8
SLEEP, EXPECT = Watch._sleep, Envelope.expect


@contextlib.contextmanager
def dozing():
    """A pass is taken to fit until a module is called on a large batch."""

    def expect(envelope, caller, shapes):
        EXPECT(envelope, caller, shapes)
        return math.inf if any(LARGE in shape for shape in shapes) else 0

    with (
        squeezed() as heard,
        mock.patch.object(Watch, "_sleep", SLEEP),
        mock.patch.object(Envelope, "expect", expect),
    ):
        yield heard


def inside(context):
    def call(model, batch):
        with context():
            return model(batch)

    return call


def after(errand):
    def call(model, batch):
        errand(model, batch)
        return model(batch)

    return call


def fail_in_forward(model, batch):
    with pytest.raises(ZeroDivisionError), model[2].register_forward_hook(lambda *_: 1 / 0):
        model(batch)


def fail_in_backward(model, batch):
    with pytest.raises(ZeroDivisionError), model[0].weight.register_hook(lambda _: 1 / 0):
        model(batch).sum().backward()


def fail_in_closure(model, batch):
    with pytest.raises(ZeroDivisionError):
        torch.optim.SGD(model.parameters()).step(lambda: fail_in_backward(model, batch) or 1 / 0)


def reloaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def validate(model, batch):
    with torch.inference_mode():
        model(batch)


def export(model, batch):
    torch.export.export(model, (batch.detach(),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])


class Wrapped(torch.autograd.Function):
    @staticmethod
    def forward(context, model, batch):
        with torch.enable_grad():
            context.output = model(batch.detach())
        return context.output.detach()

    @staticmethod
    def backward(context, gradient):
        context.output.backward(gradient)
        return None, None


USES = {
    "plain": lambda model, batch: model(batch),
    "autocast": inside(lambda: torch.autocast("cpu")),
    "save_on_cpu": inside(torch.autograd.graph.save_on_cpu),
    "flop-counter": inside(lambda: FlopCounterMode(display=False)),
    "profiler": inside(lambda: torch.profiler.profile(record_shapes=True, profile_memory=True)),
    "default-device": inside(lambda: torch.device("cpu")),
    "anomaly": inside(lambda: torch.autograd.set_detect_anomaly(True)),
    "checkpoint": lambda model, batch: checkpoint(model, batch, use_reentrant=False),
    "reentrant-checkpoint": lambda model, batch: checkpoint(model, batch, use_reentrant=True),
    "custom-function": Wrapped.apply,
    "vmap": lambda model, batch: torch.func.vmap(model, randomness="different")(batch[None]),
    "func-grad": lambda model, batch: torch.func.grad(lambda each: model(each).sum())(batch),
    "jvp": lambda model, batch: torch.func.jvp(model, (batch,), (batch,))[1],
    "jit-trace": lambda model, batch: torch.jit.trace(model, batch, check_trace=False)(batch),
    "fx": lambda model, batch: torch.fx.symbolic_trace(model)(batch),
    "export": after(export),
    "compile": lambda model, batch: torch.compile(model, backend="aot_eager")(batch),
    "compiled-step": lambda model, batch: torch.compile(lambda: model(batch).sin(), backend="eager")(),
    "deepcopy": lambda model, batch: model(batch) + copy.deepcopy(model)(batch),
    "save-and-load": lambda model, batch: model(batch) + reloaded(model)(batch),
    "validation": after(validate),
    "error-in-forward": after(fail_in_forward),
    "error-in-backward": after(fail_in_backward),
    "error-in-closure": after(fail_in_closure),
}


@pytest.mark.parametrize("use", USES)
def test_a_job_that_switches_back_and_forth(use):
    def job():
        torch.compiler.reset()
        model = nn.Sequential(nn.Linear(6, 6), nn.SiLU(), nn.Dropout(0.2), nn.Linear(6, 6), nn.Tanh())
        optimizer = torch.optim.Adam(model.parameters())
        for size in (LARGE, SMALL, SMALL, LARGE, SMALL):
            for call in (USES[use], USES["plain"]):
                call(model, torch.randn(size, 6, requires_grad=True)).square().sum().backward()
                optimizer.step()
        return list(model.parameters())

    expected = outcome(job)
    with dozing() as heard:
        assert outcome(job) == expected
        assert torch._C._len_torch_dispatch_stack() == 0, "it ends asleep"
    assert heard.replays


@pytest.mark.parametrize(
    "context", [torch.autograd.graph.save_on_cpu, lambda: FlopCounterMode(display=False)]
)
def test_taking_charge_inside_the_jobs_own_context(context):
    with contextlib.ExitStack() as stack:
        with context():
            heard = stack.enter_context(squeezed())
        nn.Sequential(nn.Linear(6, 6), nn.SiLU(), nn.SiLU())(torch.ones(6)).sum().backward()
    assert heard.replays


def test_a_small_pass_does_not_restore_a_large_graph_that_waits():
    large, small = nn.Sequential(nn.Linear(6, 6), nn.SiLU(), nn.SiLU()), nn.Linear(6, 6)
    with dozing() as heard:
        waiting = large(torch.ones(LARGE, 6)).sum()
        for _ in range(2):
            small(torch.ones(SMALL, 6)).sum().backward()
        assert torch._C._len_torch_dispatch_stack() == 1, "falling asleep would restore it"
        waiting.backward()
    assert heard.replays

"""Whatever is dropped, a job's losses, weights, buffers and generators stay the same, bit for bit."""

import numpy as np
import pytest
import torch
from squeezing import DEVICES, assert_exact, outcome, squeezed
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from trainmend.frameworks.torch.hooks import COMPILES_UNDER_A_MODE

pytestmark = pytest.mark.usefixtures("deterministic")
on_each_device = pytest.mark.parametrize("device", DEVICES)


def train(model, make_input, device, steps=3, autocast=None, accumulate=1):
    model = model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(steps):
        for _ in range(accumulate):
            with torch.autocast(device, dtype=autocast, enabled=autocast is not None):
                losses.append(model(make_input().to(device)).float().square().mean())
            losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [*losses, *model.state_dict().values()]


class Lambda(nn.Module):
    def __init__(self, function, width=16):
        super().__init__()
        self.first, self.second, self.last = (nn.Linear(width, width) for _ in range(3))
        self.function = function

    def forward(self, x):
        return self.last(self.function(self.second(self.first(x).tanh()), self).sin())


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.first, self.rnn = nn.Linear(16, 16), cell(16, 16, 2, dropout=0.2, bidirectional=True)

    def forward(self, x):
        return self.rnn(self.first(x).relu())[0].tanh()


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU(inplace=True), nn.Dropout(0.3)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8, momentum=None), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Dropout2d(0.2), nn.ConvTranspose2d(8, 8, 2, 2), nn.GroupNorm(2, 8), nn.GELU()),
        *(nn.utils.spectral_norm(nn.Conv2d(8, 8, 1)), nn.InstanceNorm2d(8, track_running_stats=True)),
        *(nn.RReLU(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8, affine=False), nn.Tanh(), nn.Conv2d(8, 2, 1)),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def images():
    return torch.randn(4, 3, 12, 12)


def sequences():
    return torch.randn(4, 6, 16)


@on_each_device
@pytest.mark.parametrize("allowance", [0, 20_000])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize(("model", "data"), [(convolutional, images), (transformer, sequences)])
def test_models(model, data, autocast, allowance, device):
    assert_exact(lambda: train(model(), data, device, autocast=autocast), allowance)


@on_each_device
@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_recurrent_layers(cell, device):
    assert_exact(lambda: train(Recurrent(cell), sequences, device))


@on_each_device
def test_channels_last_and_accumulation(device):
    def job():
        model = convolutional().to(memory_format=torch.channels_last)
        return train(model, lambda: images().to(memory_format=torch.channels_last), device, accumulate=2)

    assert_exact(job)


@on_each_device
def test_inputs_that_change_size(device):
    assert_exact(
        lambda: train(transformer(), lambda: torch.randn(2, torch.randint(3, 30, ()), 16), device, 5)
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("search", [False, True])
def test_convolution_large_enough_to_be_split(layout, search, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", search)  # scripts set it on the CPU too

    def job():
        model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 8, 3)).to(
            memory_format=layout
        )
        return train(model, lambda: torch.randn(4, 3, 80, 80), "cpu", steps=2)

    assert_exact(job)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * (x.sigmoid() * (1 + x * (1 - x.sigmoid())))


def fill_by_slices(x, _):
    out = torch.empty_like(x)
    out[..., :8], out[..., 8:] = x[..., 8:].exp(), x[..., :8]
    return out


def write_through_a_view(x, _):
    y = x * 2
    z = y.cos() + 0
    w = y + 1
    w[:, 0].mul_(3)
    return z * w


def change_a_source_afterwards(x, _):
    with torch.inference_mode():
        scale = np.ones(16, dtype=np.float32)
    shift = torch.tensor(scale).to(x.device)
    y = (x + shift).sin()
    shift.add_(1)
    return (y + shift).sin()


def reuse_a_numpy_buffer(x, _):
    generator, buffer = np.random.default_rng(0), np.empty(x.shape, dtype=np.float32)
    for _ in range(3):
        generator.random(out=buffer, dtype=np.float32)
        x = (x + torch.from_numpy(buffer).to(x.device)).sin()
    return x


def write_through_data(x, _):
    y = x.exp()
    y.data.clamp_(max=1)
    return y


def rebind_data(x, _):
    y = x + 1
    z = y.sin()
    y.data = y.data.sign()
    return z + y


def own_generator(x, _):
    generator = torch.Generator(x.device).manual_seed(1)
    for _ in range(2):
        x = (x * torch.rand(x.shape, generator=generator, device=x.device)).sin()
    return x


def with_torch_func(x, model):
    return (
        x
        + torch.func.vmap(torch.func.grad(lambda row: model.first(row).sin().sum()))(
            x.detach().flatten(0, 1)
        ).sum()
    )


def with_other_settings(x, model):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    y = x * torch.rand(x.shape, device=x.device)
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads)
    return y.sin().float()


def offloaded(x, model):
    with torch.autograd.graph.save_on_cpu():
        return model.first(x).sin()


CONSTRUCTS = {
    "custom function": lambda x, _: Swish.apply(x),
    "shared weights": lambda x, model: model.first(model.first(x).relu()),
    "checkpoint": lambda x, model: checkpoint(lambda y: F.dropout(model.first(y)), x, use_reentrant=False),
    "reentrant checkpoint": lambda x, model: checkpoint(
        lambda y: F.dropout(model.first(y)), x, use_reentrant=True
    ),
    "boolean mask": lambda x, _: x * x[x > 0].mean(),
    "several outputs": lambda x, _: x.sort().values * x.max(-1, keepdim=True).values,
    "mode-shy formulas": lambda x, _: x * x.prod(-1, keepdim=True) + x.median() + x.min() + x.prod(),
    "complex": lambda x, _: torch.linalg.pinv(torch.fft.fft(x).conj()).mT.abs(),
    "sparse": lambda x, _: torch.sparse.mm(torch.eye(4, device=x.device).to_sparse(), x.flatten(1)).view_as(
        x
    ),
    **{
        function.__name__: function
        for function in (
            *(fill_by_slices, write_through_a_view, change_a_source_afterwards, reuse_a_numpy_buffer),
            *(
                write_through_data,
                rebind_data,
                own_generator,
                with_torch_func,
                with_other_settings,
                offloaded,
            ),
        )
    },
}


@on_each_device
@pytest.mark.parametrize("name", CONSTRUCTS)
def test_constructs(name, device):
    assert_exact(lambda: train(Lambda(CONSTRUCTS[name]), sequences, device, steps=4))


@on_each_device
def test_gan_with_a_gradient_penalty(device):
    def job():
        generator, critic = (Lambda(lambda x, _: F.dropout(x)).to(device) for _ in range(2))
        optimizers = [torch.optim.Adam(model.parameters()) for model in (generator, critic)]
        for _ in range(3):
            fake = generator(sequences().to(device))
            mixed = fake.detach().requires_grad_()
            (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            (critic(fake.detach()).mean() + slope.square().mean()).backward()
            optimizers[1].step()
            critic(fake).mean().backward()
            optimizers[0].step()
        return [*generator.parameters(), *critic.parameters()]

    assert_exact(job)


@on_each_device
def test_graph_used_again_after_a_bias_was_updated(device):
    """Autograd does not save a bias, so it allows this; a replay would read the new one."""

    def job():
        model = Lambda(lambda x, _: x).to(device)
        loss = model(sequences().to(device)).sin().sum()
        loss.backward(retain_graph=True)
        with torch.no_grad():
            model.second.bias.add_(1)
        loss.backward()
        return [weight.grad for weight in model.parameters()]

    assert_exact(job)


def test_torch_compile_still_compiles():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def job():
        torch._dynamo.reset()
        inner = torch.compile(lambda x: x.data.abs() * x.sin() + x.cos(), backend=backend)
        return train(Lambda(lambda x, _: inner(x)), sequences, "cpu")

    expected = outcome(job)
    with squeezed(may_step_aside=not COMPILES_UNDER_A_MODE) as heard:
        assert outcome(job) == expected
    assert len(graphs) == 2
    assert heard.replays if COMPILES_UNDER_A_MODE else heard.reasons

"""Replays that skip most of an operator's work give the same bits."""

import pytest
import torch
from squeezing import DEVICES, assert_exact
from torch import nn

from trainmend.frameworks.torch import masks, normalising

pytestmark = pytest.mark.usefixtures("deterministic")


@pytest.fixture
def taken(monkeypatch):
    calls = []
    for module, name in ((normalising, "_again"), (masks, "_unpack")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name: calls.append(name) or real(*a))
    return calls


def room_for_one(shape, dtype=torch.float32):
    return torch.Size(shape).numel() * dtype.itemsize + 4096


def train(layer, shape, device="cpu", dtype=torch.float32, layout=torch.contiguous_format):
    layer = layer.to(device)
    for weight in layer.parameters():
        nn.init.normal_(weight)
    x = torch.randn(shape, device=device).to(dtype).contiguous(memory_format=layout).requires_grad_()
    for _ in range(2):
        layer(x.sin()).sin().cos().sum().backward()
    return [x.grad, *(weight.grad for weight in layer.parameters()), *layer.buffers()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(4, 67, 33, 31), (5, 3, 150, 131)])
def test_batch_norm(shape, layout, dtype, device, taken):
    assert_exact(
        lambda: train(nn.BatchNorm2d(shape[1]), shape, device, dtype, layout), room_for_one(shape, dtype)
    )
    assert taken or device == "cuda"  # cuDNN's order of arithmetic may be none that we know


def test_an_order_that_rounds_differently_is_never_used(monkeypatch, taken):
    def nearly(weight, bias, mean, scale):
        return weight, bias - mean * weight * scale, torch.zeros_like(mean), scale

    monkeypatch.setattr(normalising, "_ORDERS", (nearly,))
    shape = 5, 3, 150, 131
    assert_exact(lambda: train(nn.BatchNorm2d(3), shape), room_for_one(shape))
    assert not taken


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("shape", "packed"), [((3, 24, 125, 131), True), ((3, 5, 125, 131), False)])
def test_dropout(shape, packed, layout, dtype, taken):
    assert_exact(lambda: train(nn.Dropout(0.3), shape, dtype=dtype, layout=layout))
    assert bool(taken) == packed

"""Convolutions: which backend CUDA picks, the layout of its results, and the copies that it makes."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels import convolution_native as native
from trainmend.frameworks.torch.standin.kernels.bench import MODELS, Bench, Trial, kernel
from trainmend.frameworks.torch.standin.kernels.convolution_engines import Pass, Problem
from trainmend.frameworks.torch.standin.kernels.convolution_geometry import Geometry, geometry_of
from trainmend.frameworks.torch.standin.kernels.convolution_workspace import trial_workspace, workspaces

aten = torch.ops.aten
Backend = Literal["cudnn", "depthwise", "unfolded"]


@kernel(aten.convolution.default)
def _convolution(bench: Bench, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stock: Tensor = bench.stock()
    if not x.numel() or not stock.numel():
        return stock
    geometry, flat = geometry_of(weight, *options), weight.dim() == 3
    shape = stock.unsqueeze(2).shape if flat else stock.shape
    if flat:
        x, weight = bench.dense(x).unsqueeze(2), weight.unsqueeze(2)
    backend = _backend(x, weight, geometry, bench.card)
    if backend == "cudnn":
        x = bench.dense(x, _layout(x, weight))
        y = _cudnn(bench, "data" if geometry.transposed else "forward", x, weight, shape, geometry)
    else:
        x, weight = bench.dense(x), bench.dense(weight)
        if backend == "depthwise":
            y = bench.empty(shape, x.dtype)
        else:
            y = native.unfolded(bench, x, weight, shape, geometry)
    return y.squeeze(2) if flat else y


@kernel(aten.convolution_backward.default)
def _convolution_backward(
    bench: Bench, grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *options: Any
) -> tuple[Tensor | None, ...]:
    if not x.numel():
        return tuple(bench.stock())
    *options_, mask = options
    geometry, flat = geometry_of(weight, *options_), weight.dim() == 3
    if flat:
        grad, x, weight = grad.unsqueeze(2), bench.dense(x).unsqueeze(2), weight.unsqueeze(2)
    backend = _backend(x, weight, geometry, bench.card)
    if backend == "cudnn":
        results = _cudnn_gradients(bench, grad, x, weight, geometry, mask)
    elif backend == "depthwise":
        results = native.depthwise_gradients(bench, grad, x, weight, mask)
    else:
        results = native.unfolded_gradients(bench, grad, x, weight, geometry, mask)
    results = [each.squeeze(2) if flat and each is not None else each for each in results]
    return *results, _bias_gradient(bench, grad) if mask[2] else None


def _layout(*operands: Tensor) -> torch.memory_format:
    """cuDNN works channels-last if either operand is."""
    layouts = [suggest_memory_format(each) for each in operands if each.dtype != torch.float64]
    return next((each for each in layouts if each != torch.contiguous_format), torch.contiguous_format)


def _backend(x: Tensor, weight: Tensor, geometry: Geometry, card: Card) -> Backend:
    cudnn = (
        torch.backends.cudnn.enabled
        and (x.dtype != torch.bfloat16 or card.capability >= (8, 0))
        and all(extra < step for extra, step in zip(geometry.output_padding, geometry.stride, strict=True))
    )
    if geometry.transposed or not 1 < geometry.groups == x.size(1):
        return "cudnn" if cudnn else "unfolded"
    return "cudnn" if cudnn and _cudnn_is_better_depthwise(x, weight, geometry) else "depthwise"


def _cudnn_is_better_depthwise(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    if _layout(x, weight) != torch.contiguous_format or x.numel() >= 2**31:
        return True
    if x.dtype != torch.float16 or x.dim() != 4 or max(geometry.dilation) > 1 or x.size(1) < 32:
        return False
    (batch, channels, height, width), step, side = x.shape, geometry.stride[1], weight.size(3)
    if height == 1 and step == 1:
        return True
    if (height > 1 and geometry.stride[0] != step) or weight.size(2) != side:
        return False
    if side not in (1, 3, 5) or width < 7 or step > 2:
        return False
    if step == 1:
        return True
    if side == 1:
        return width <= 28 if batch == 1 else batch <= 16 and channels >= 128 and width == 7
    return batch == 1 or channels >= (256 if width >= 28 else 512)


def _cudnn(
    bench: Bench, kind: Pass, source: Tensor, weight: Tensor, shape: Sequence[int], geometry: Geometry
) -> Tensor:
    """The forward pass or the data gradient. Each is the other for a transposed convolution."""
    layout = _layout(source, weight)
    result = bench.empty(shape, source.dtype, layout)
    with bench.contiguous(weight, layout), bench.contiguous(source, layout):
        image, response = (source, result) if kind == "forward" else (result, source)
        _workspace(bench, kind, image, weight, response, layout, geometry)
    return result


def _cudnn_gradients(
    bench: Bench, grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, mask: Sequence[bool]
) -> list[Tensor | None]:
    results: list[Tensor | None] = [None, None]
    with contextlib.ExitStack() as copies:
        if mask[1]:
            x = copies.enter_context(bench.contiguous(x, _layout(x, weight)))
        # A plain convolution calls `to`, which keeps a gradient with gaps if its axes are in the right order.
        if geometry.transposed or suggest_memory_format(grad) != suggest_memory_format(x):
            grad = copies.enter_context(
                _rearranged(bench, grad, suggest_memory_format(x), geometry.transposed)
            )
        if mask[0]:
            results[0] = _cudnn(
                bench, "forward" if geometry.transposed else "data", grad, weight, x.shape, geometry
            )
        if mask[1]:
            image, response = (grad, x) if geometry.transposed else (x, grad)
            layout = _layout(x, grad)
            with bench.contiguous(response, layout), bench.contiguous(image, layout):
                results[1] = bench.empty(weight.shape, weight.dtype, layout)
                _workspace(bench, "weight", image, weight, response, layout, geometry)
    return results


@contextlib.contextmanager
def _rearranged(bench: Bench, tensor: Tensor, layout: torch.memory_format, lazily: bool) -> Any:
    if lazily and tensor.is_contiguous(memory_format=layout):
        yield tensor
    else:
        yield (copy := bench.empty(tensor.shape, tensor.dtype, layout))
        bench.give(copy)


def _workspace(
    bench: Bench,
    kind: Pass,
    image: Tensor,
    weight: Tensor,
    response: Tensor,
    layout: torch.memory_format,
    geometry: Geometry,
) -> None:
    flags = torch.backends.cudnn
    problem = Problem(
        batch=image.size(0),
        inputs=image.size(1),
        outputs=response.size(1),
        image=tuple(image.shape[2:]),
        response=tuple(response.shape[2:]),
        kernel=tuple(weight.shape[2:]),
        stride=geometry.stride,
        padding=geometry.padding,
        dilation=geometry.dilation,
        groups=geometry.groups,
        dtype=str(image.dtype).removeprefix("torch."),
        channels_last=layout != torch.contiguous_format,
        tf32=allows_tf32("conv"),
        deterministic=flags.deterministic or torch.are_deterministic_algorithms_enabled(),
    )
    if flags.benchmark:
        bench.steps.append(Trial((kind, problem), trial_workspace(kind, problem, bench.card)))
    size, *fallbacks = workspaces(kind, problem, bench.card)
    if size:
        bench.scratch(size, tuple(fallbacks))


def allows_tf32(family: Literal["conv", "rnn"]) -> bool:
    """The old flag raises once a script has used the new ones, which came with PyTorch 2.9."""
    if hasattr(torch.backends.cudnn, "fp32_precision"):
        return bool(torch._C._get_fp32_precision_getter("cuda", family) == "tf32")
    return bool(torch.backends.cudnn.allow_tf32)


def _bias_gradient(bench: Bench, grad: Tensor) -> Tensor:
    axes = [0, *range(2, grad.dim())]
    if model := MODELS.get(aten.sum.dim_IntList):
        inner = Bench(aten.sum.dim_IntList, bench.card, lambda: grad.sum(axes))
        inner.steps = bench.steps
        return model(inner, grad, axes, False, None)  # type: ignore[no-any-return]
    return bench.empty([grad.size(1)], grad.dtype)

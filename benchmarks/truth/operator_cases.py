"""What sweep_operators.py measures: the lines of operator_cases.txt, attention, and PyTorch's samples."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

Case = tuple[str, Callable[[], None]]
TABLE = Path(__file__).with_suffix(".txt")
VARIANTS = [  # dtype, layout of the inputs, layout of the gradients
    ("float32", "plain", "plain"),
    ("float16", "plain", "plain"),
    ("float32", "transposed", "plain"),
    ("float32", "plain", "transposed"),
    ("float32", "last", "last"),
    ("bfloat16", "last", "plain"),
    ("float32", "sliced", "expanded"),
    ("bfloat16", "transposed", "transposed"),
    ("bfloat16", "plain", "last"),
]


def make(device: str, dtype: torch.dtype, layout: str, *shape: int) -> Tensor:
    with _disable_current_modes():
        order = list(range(len(shape)))
        if layout == "transposed":
            order[-2:] = order[:-3:-1]
        elif layout == "last" and len(shape) > 2:
            order.append(order.pop(1))
        elif layout == "heads":
            order[1:3] = 2, 1
        if layout == "sliced" and shape:
            tensor = torch.randn(*shape, 2, dtype=dtype, device=device)[..., 0]
        elif layout == "expanded":
            tensor = torch.randn((), dtype=dtype, device=device).expand(shape)
        else:
            tensor = torch.empty_permuted(shape, order, dtype=dtype, device=device).normal_()
        return tensor.requires_grad_()


def backward(result: Any, layout: str) -> None:
    outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor) and each.requires_grad]
    gradients = [make(each.device.type, each.dtype, layout, *each.shape).detach() for each in outputs]
    if outputs:
        torch.autograd.backward(outputs, gradients)


def vocabulary(device: str, dtype: torch.dtype, layout: str) -> dict[str, Any]:
    def integers(high: int, *shape: int) -> Tensor:
        with _disable_current_modes():
            return torch.randint(high, shape, device=device)

    def booleans(*shape: int) -> Tensor:
        with _disable_current_modes():
            return torch.rand(shape, device=device) < 0.5

    def boxes(count: int) -> Tensor:
        with _disable_current_modes():
            return (torch.rand(count, 5, device=device) * torch.tensor([0, 9, 9, 40, 40], device=device)).to(
                dtype
            )

    def step(optimizer: Any, **options: Any) -> None:
        weights = [make(device, dtype, layout, *shape) for shape in [(900, 384), (384,), (64, 32, 3, 3)]]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer(weights, lr=0.1, **options).step()

    names = {"torch": torch, "F": torch.nn.functional, "device": device, "boxes": boxes, "step": step}
    with contextlib.suppress(ImportError):
        import torchvision

        names["vision"] = torchvision.ops
    return names | {
        "x": functools.partial(make, device, dtype, layout),
        "w": functools.partial(make, device, dtype, "plain"),
        "f": functools.partial(make, device, torch.float32, "plain"),
        "i": integers,
        "b": booleans,
    }


def listed(device: str, table: Path = TABLE) -> Iterator[Case]:
    def run(line: str, dtype: str, inputs: str, gradients: str) -> None:
        backward(eval(line, vocabulary(device, getattr(torch, dtype), inputs)), gradients)

    lines = [line for line in table.read_text().splitlines() if not line.startswith("#")]
    for variant, line in itertools.product(VARIANTS, lines):
        yield f"{line} | {' '.join(variant)}", functools.partial(run, line, *variant)


def attention_arguments(
    device: str, dtype: str, shape: tuple[int, ...], mask: str, layout: str, extra: str
) -> tuple[list[Any], dict[str, Any]]:
    """`shape` is batch, heads, heads of the keys, queries, keys, head size, and head size of the values."""
    batch, heads, shared, queries, keys, size, value_size = shape
    new = functools.partial(make, device, getattr(torch, dtype))
    with _disable_current_modes():
        if layout == "packed" and (heads, queries, size) == (shared, keys, value_size):
            tensors = list(new("plain", batch, queries, 3, heads, size).permute(2, 0, 3, 1, 4))
        else:
            shapes = [(heads, queries, size), (shared, keys, size), (shared, keys, value_size)]
            tensors = [new(layout, batch, *each) for each in shapes]
        masks: dict[str, Callable[[], Tensor]] = {
            "bool": lambda: torch.ones(batch, 1, queries, keys, dtype=torch.bool, device=device),
            "padding": lambda: new("plain", batch, 1, 1, keys).detach(),
            "square": lambda: new("plain", queries, keys).detach(),
            "cube": lambda: new("plain", heads, queries, keys).detach(),
            "learned": lambda: new("plain", 1, heads, queries, keys),
            "permuted": lambda: new("last", 1, heads, queries, keys),
            "float32": lambda: new("plain", batch, 1, queries, keys).detach().float(),
        }
        options = {"attn_mask": masks[mask]() if mask in masks else None, "is_causal": mask == "causal"}
        tensors = [each.detach() for each in tensors] if extra == "frozen" else tensors
    return tensors, options | {"dropout_p": 0.1 * (extra == "dropout"), "enable_gqa": heads != shared}


def attention(device: str) -> Iterator[Case]:
    def run(backend: str, *setting: Any) -> None:
        tensors, options = attention_arguments(device, *setting)
        with sdpa_kernel(getattr(SDPBackend, backend)) if backend else contextlib.nullcontext():
            result = torch.nn.functional.scaled_dot_product_attention(*tensors, **options)
        backward(result, "plain" if setting[3] == "transposed" or setting[4] == "dropout" else "heads")

    shapes = [
        (4, 12, 12, 197, 197, 64, 64),
        (2, 16, 4, 1024, 1024, 128, 128),
        (8, 8, 8, 512, 77, 40, 40),
        (64, 3, 3, 49, 49, 32, 32),
        (1, 8, 8, 2048, 2048, 256, 256),
        (2, 4, 4, 300, 300, 20, 20),
        (2, 8, 8, 256, 256, 192, 128),
        (2, 8, 8, 1, 900, 96, 96),
        (2, 1, 1, 1024, 1024, 512, 512),
    ]
    settings = [
        ("none", "packed", ""),
        ("causal", "heads", ""),
        ("bool", "plain", "dropout"),
        ("learned", "heads", ""),
        ("none", "plain", "dropout"),
        ("none", "heads", "frozen"),
        ("padding", "heads", ""),
        ("square", "plain", ""),
    ]
    backends = [
        ("", "float32"),
        ("FLASH_ATTENTION", "float16"),
        ("EFFICIENT_ATTENTION", "float16"),
        ("", "bfloat16"),
    ]
    for (backend, dtype), setting, shape in itertools.product(backends, settings, shapes):
        name = f"attention {backend} {dtype} {shape} {' '.join(setting)}"
        yield name, functools.partial(run, backend, dtype, shape, *setting)


def attention_grid() -> Iterator[tuple[Any, ...]]:
    lengths = [(128, 128), (197, 197), (64, 77), (1, 128), (128, 1)]
    sizes = [(size, size) for size in (4, 20, 30, 64, 128, 160, 200, 256, 512)] + [(192, 128), (64, 32)]
    shapes = [(2, 4, shared, *n, *size) for shared in (4, 2, 1) for n in lengths for size in sizes]
    masks = ["none", "causal", "bool", "padding", "square", "cube", "learned", "permuted", "float32"]
    for dtype, shape, mask in itertools.product(["float32", "bfloat16"], shapes, masks):
        for layout, extra in [("heads", ""), ("plain", "dropout"), ("plain", "frozen"), ("transposed", "")]:
            yield dtype, shape, mask, layout, extra


def samples(device: str) -> Iterator[Case]:
    """Small inputs for nearly every operator, from PyTorch's own tests."""
    from torch.testing._internal.common_methods_invocations import op_db

    def run(info: Any, dtype: torch.dtype, strided: bool) -> None:
        with _disable_current_modes():
            gradient = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
            found = list(itertools.islice(info.sample_inputs(device, dtype, requires_grad=gradient), 60))
            found = [each.noncontiguous() if strided else each for each in found[:: -max(1, len(found) // 5)]]
        for each in found:
            backward(info(each.input, *each.args, **each.kwargs), "transposed" if strided else "plain")

    compiled = ("special.", "jiterator", "_refs", "sparse", "nn.functional.conv", "nn.functional.scaled_dot")
    for dtype, strided in [(torch.float32, False), (torch.float32, True), (torch.float16, False)]:
        for info in op_db:
            if dtype in info.supported_dtypes(device) and not info.name.startswith(compiled):
                yield f"{info.full_name} | {dtype} {strided}", functools.partial(run, info, dtype, strided)

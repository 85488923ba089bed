"""What a call does with memory, rehearsed once for each set of shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.cards import Card
from trainmend.frameworks.torch.operators import SCALARS, Traits, tensors_in, traits_of, work
from trainmend.frameworks.torch.standin import contents
from trainmend.frameworks.torch.standin.device import Layout, map_tensors
from trainmend.frameworks.torch.standin.kernels import rehearse
from trainmend.frameworks.torch.standin.kernels.bench import Handle, Release, Request, Trial

_META = torch.device("meta")
_NEED_ONE_DEVICE = {"mm", "addmm", "bmm", "convolution", "cat", "index_select", "nll_loss_forward"}


class Ask(NamedTuple):
    size: int
    like: Layout | None
    fallbacks: tuple[int, ...]
    kept: bool  # for a result


class Result(NamedTuple):
    """A tensor among the results. It lies on a new block, or on an input's."""

    layout: Layout
    step: int | None = None
    source: int | None = None  # the input that it is, or if `view`, that it shares memory with
    view: bool = False


@dataclass(slots=True)
class Recipe:
    traits: Traits
    steps: list[Ask | Release | Handle | Trial]
    result: Any  # with a `Result` for each tensor
    fresh: list[Result]  # those that lie on new blocks
    written: list[int]  # the inputs that it changes
    cost: float
    followed: bool  # its values can be worked out later


def signature(values: Any, inputs: list[Tensor], floats: bool) -> tuple[Any, ...]:
    """All that decides what a call allocates. Its tensors are added to `inputs`."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is float:
            parts.append((value,) if floats else float)
        elif kind is bool:
            parts.append("yes" if value else "no")  # as a key, True is 1
        elif kind in SCALARS:
            parts.append(value)
        elif kind is list or kind is tuple:
            parts.append(signature(value, inputs, floats))
        elif isinstance(value, Tensor):
            inputs.append(value)
            parts.append((value.shape, value.stride(), value.dtype, value.is_cpu))
        else:
            parts.append(value if kind is torch.layout else kind)
    return tuple(parts)


def make_recipe(
    op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], card: Card, on_host: bool
) -> Recipe:
    traits = traits_of(op)
    doubles: list[Tensor] = []

    def double(tensor: Tensor) -> Tensor:
        if tensor.is_cpu and not on_host:
            _check_device(traits, tensor)
            doubles.append(tensor.detach())
        else:
            doubles.append(
                torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
            )
        return doubles[-1]

    args, kwargs = map_tensors(double, (tuple(args), kwargs))
    if "device" in kwargs:
        kwargs["device"] = _META
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    sizes = [tensor.untyped_storage().nbytes() for tensor in doubles]
    result, bench = rehearse(op, args, kwargs, card)

    released = {step.request for step in bench.steps if type(step) is Release}
    steps: list[Ask | Release | Handle | Trial] = []
    owners: dict[int, int] = {}
    for index, step in enumerate(bench.steps):
        if isinstance(step, Request):
            like = None if step.tensor is None else Layout.of(step.tensor)
            steps.append(Ask(step.size, like, step.fallbacks, like is not None and index not in released))
            if step.tensor is not None and index not in released:
                owners[id(step.tensor.untyped_storage())] = index
        else:
            steps.append(step)
    positions = {id(tensor): index for index, tensor in enumerate(doubles)}
    storages = {id(tensor.untyped_storage()): index for index, tensor in enumerate(doubles)}
    fresh: list[Result] = []

    def describe(tensor: Tensor) -> Result | Tensor:
        layout, storage, source = Layout.of(tensor), tensor.untyped_storage(), positions.get(id(tensor))
        if source is not None and storage.nbytes() > sizes[source]:  # given as `out`, and resized
            steps.insert(len(steps), Ask(storage.nbytes(), layout, (), True))
            fresh.append(Result(layout, len(steps) - 1, source))
            return fresh[-1]
        if source is not None:
            return Result(layout, source=source)
        if id(storage) in owners:
            fresh.append(Result(layout, owners[id(storage)]))
            return fresh[-1]
        return Result(layout, source=storages[id(storage)], view=True) if id(storage) in storages else tensor

    outputs = tensors_in(result)
    result = map_tensors(describe, tuple(result) if isinstance(result, tuple) else result)
    changed = [args[at] if at < len(args) else kwargs.get(traits.arguments[at]) for at in traits.writes]
    written = [positions[id(tensor)] for tensor in tensors_in(changed)]
    simple = (written == [0] and not fresh) or (not written and len(fresh) == len(outputs))
    followed = (
        (simple or (len(written) == 1 and "out" in kwargs))
        and contents.is_cheap(traits.name)
        and all(contents.is_small(tensor.numel(), tensor.dtype) for tensor in (*doubles, *outputs))
    )
    return Recipe(traits, steps, result, fresh, written, work(traits, args, doubles, outputs, True), followed)


def _check_device(traits: Traits, on_host: Tensor) -> None:
    if on_host.dim() and (traits.pointwise or traits.name in _NEED_ONE_DEVICE) and on_host.numel():
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )

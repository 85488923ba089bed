"""Dividing one parameter group's update into pieces of bounded size. Nothing here changes a tensor."""

from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, _default_to_fused_or_foreach

from trainmend.frameworks.torch.storages import flat
from trainmend.frameworks.torch.updates.slices import cuts, laid_out_alike
from trainmend.frameworks.torch.updates.stock import ELEMENTWISE, Group
from trainmend.sizes import MIB

# Bytes of weights in a piece: enough that its kernels outlast the Python that starts them.
PIECE_BYTES = {"cpu": 4 * MIB, "cuda": 64 * MIB}


class Part(NamedTuple):
    """A weight, or a slice of it."""

    weight: Tensor
    span: slice | None = None

    @property
    def nbytes(self) -> int:
        elements = self.span.stop - self.span.start if self.span else self.weight.numel()
        return elements * self.weight.element_size()

    @property
    def is_last(self) -> bool:
        return self.span is None or self.span.stop == self.weight.numel()

    def of(self, tensor: Tensor) -> Tensor:
        """This part of the weight, or of a tensor that is laid out like it."""
        return flat(tensor)[self.span] if self.span else tensor


class Plan(NamedTuple):
    options: Group
    pieces: list[list[Part]]


def is_array(value: Any) -> TypeGuard[Tensor]:
    """Whether a value of the optimizer's state is more than a counter."""
    return isinstance(value, Tensor) and value.dim() > 0


def is_ordinary(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided


def is_on(weight: Tensor, device: torch.device) -> bool:
    """Whether the weight is on `device`, with nothing special about it or its gradient."""
    return (
        is_ordinary(weight) and weight.device == device and (weight.grad is None or is_ordinary(weight.grad))
    )


def plan(optimizer: Optimizer, group: Group, device: torch.device) -> Plan | None:
    """None if the group has to be updated as a whole."""
    if (
        group.get("differentiable")
        or optimizer.defaults.get("differentiable")
        or device.type not in PIECE_BYTES
    ):
        return None
    if not any(is_on(weight, device) for weight in group["params"]):
        return None
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return None
    weights = [weight for weight in group["params"] if weight.grad is not None]
    if group.get("fused") and isinstance(optimizer, torch.optim.SGD) and any(map(_is_half_on_cpu, weights)):
        return None  # that kernel's momentum depends on where the tensor ends, even for aligned cuts
    options = {**group, "params": []}
    batched = group.get("foreach") or group.get("fused")
    if group.get("foreach", False) is None and group.get("fused") is None:
        batched = _default_to_fused_or_foreach(weights, False)[1]
        if not batched:  # one odd weight turns foreach off for its group, so also for the pieces without it
            options["foreach"] = False
    if len(set(weights)) < len(weights) or (batched and _one_sways_all(optimizer, weights)):
        return None

    most = PIECE_BYTES[device.type]
    pieces: list[list[Part]] = []
    room = 0
    for weight in weights:
        for part in _parts(optimizer, group, weight, device):
            if part.nbytes > room or not pieces:
                pieces.append([])
                room = most
            pieces[-1].append(part)
            room -= part.nbytes
    return Plan(options, pieces)


def _one_sways_all(optimizer: Optimizer, weights: list[Tensor]) -> bool:
    """Batched kernels give way to others, for the whole list, when one weight does not suit them."""
    if any(weight.grad is not None and weight.grad.layout is not torch.strided for weight in weights):
        return True
    if isinstance(optimizer, torch.optim.SGD):
        fresh = {optimizer.state.get(weight, {}).get("momentum_buffer") is None for weight in weights}
        if len(fresh) > 1:
            return True
    return isinstance(optimizer, ELEMENTWISE) and not all(
        is_ordinary(weight) and _is_flat(optimizer, weight) for weight in weights if weight.is_cuda
    )


def _is_half_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.element_size() == 2


def _is_flat(optimizer: Optimizer, weight: Tensor) -> bool:
    arrays = list(filter(is_array, (weight.grad, *optimizer.state.get(weight, {}).values())))
    return all(map(is_ordinary, arrays)) and laid_out_alike(weight, arrays)


def _parts(optimizer: Optimizer, group: Group, weight: Tensor, device: torch.device) -> list[Part]:
    most = PIECE_BYTES[device.type]
    if not (
        is_on(weight, device)
        and weight.nbytes > most
        and weight.is_floating_point()
        and isinstance(optimizer, ELEMENTWISE)
        and _is_flat(optimizer, weight)
    ):
        return [Part(weight)]
    # CUDA kernels, and fused ones on the CPU, have a ragged end only where the tensor does.
    threads = torch.get_num_threads() if device.type == "cpu" and not group.get("fused") else 1
    return [Part(weight, span) for span in cuts(weight.numel(), most // weight.element_size(), threads)]

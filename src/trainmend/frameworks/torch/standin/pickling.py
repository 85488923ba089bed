"""Tensors pickled by their shapes. Small ones keep their values, since steps and labels are among them."""

import contextlib
import io
import pickle
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import torch
from torch import Tensor

from trainmend.frameworks.torch.standin import hollow
from trainmend.frameworks.torch.standin.contents import Cell
from trainmend.frameworks.torch.standin.device import CARD, Layout
from trainmend.frameworks.torch.standin.ledger import memory_of

Placement = Callable[[bool, int], bool]  # whether it goes to the card, from whether it was there and its rank
_MOST_INTEGERS = 1 << 22


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, Tensor)
            and value.layout is torch.strided
            and not torch.nn.parameter.is_lazy(value)
        ):
            with torch._C.DisableTorchFunction():
                return NotImplemented if value.is_meta else _describe(value)
        return super().reducer_override(value)


def dump(value: Any, stream: IO[bytes]) -> None:
    _Pickler(stream).dump(value)


def dumps(value: Any) -> bytes:
    dump(value, stream := io.BytesIO())
    return stream.getvalue()


def load(stream: IO[bytes], placement: Placement) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return (lambda *parts: _rebuild(*parts, placement)) if found is _rebuild else found

    return Unpickler(stream).load()


def _describe(tensor: Tensor) -> tuple[Any, ...]:
    plain = getattr(tensor, "_local_tensor", tensor).detach()
    values = None
    if plain.numel() < (hollow.FEWEST_FLOATS if plain.is_floating_point() else _MOST_INTEGERS):
        with contextlib.suppress(RuntimeError):  # a subclass may have no plain values
            data = hollow.readable(plain) if memory_of(plain) else plain.cpu()
            flat = data.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
            values = bytes(flat.tolist())
    layout = Layout.of(torch.empty_like(plain, device="meta"))
    is_weight = isinstance(tensor, torch.nn.Parameter)
    return _rebuild, (layout, values, not plain.is_cpu, is_weight, tensor.requires_grad)


def _rebuild(
    layout: Layout, values: bytes | None, on_card: bool, is_weight: bool, grad: bool, placement: Placement
) -> Tensor:
    with torch._C.DisableTorchFunction():
        tensor = torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype, device="meta")
        if values:
            data = torch.frombuffer(bytearray(values), dtype=layout.dtype).view(layout.shape)
            tensor = torch.empty_like(tensor, device="cpu").copy_(data)
        else:
            tensor = layout.on(hollow.storage(Cell(tensor.nbytes)))
        if placement(on_card, tensor.dim()):
            tensor = tensor.to(CARD)
        return torch.nn.Parameter(tensor, grad) if is_weight else tensor.requires_grad_(grad)

"""What can be told cheaply, as a model is called, about how much memory the call will take."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import filterfalse
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from trainmend.frameworks.torch.operators import requires_grad
from trainmend.memory.envelope import Shapes

_DEPTH = 4
_WIDTH = 256  # a longer list is taken to hold like items, and its length is counted as a size
_SHARDERS = {"FullyShardedDataParallel": "FSDP", "FSDPModule": "FSDP", "DeepSpeedEngine": "DeepSpeed"}


def shapes_in(values: Iterable[Any], depth: int = _DEPTH) -> Shapes:
    found: Shapes = ()
    for value in values:
        if isinstance(value, Tensor):
            found += ((value.numel(),) if value.is_nested else value.shape,)
        elif depth == _DEPTH and type(value) is int:  # it may count turns, frames or samples
            found += ((value,),)
        elif not depth or value is None or isinstance(value, int | float | str | Module):
            continue
        elif isinstance(value, list | tuple):
            found += ((len(value),), *shapes_in(value[:_WIDTH], depth - 1))
        elif isinstance(value, Mapping):
            found += shapes_in(value.values(), depth - 1)
        elif isinstance(shape := getattr(type(value), "shape", None) and value.shape, tuple):
            found += (shape,)
        else:  # a batch object, such as a graph or a list of padded images
            found += shapes_in(getattr(value, "__dict__", {}).values(), depth - 1)
    return found


class Model:
    """One of the job's outermost modules."""

    def __init__(self, module: Module) -> None:
        self.frozen: list[Tensor] = []  # when its condition was last asked for
        self.reread(module)

    def reread(self, module: Module) -> None:
        self._weights = list(module.parameters())

    def close(self) -> None:
        """The module is gone, and its weights must be free to go."""
        self._weights, self.frozen = [], []

    def condition(self, module: Module) -> Hashable:
        """All else that its memory depends on. Unfreezing layers, for one, makes them save their inputs."""
        self.frozen = list(filterfalse(requires_grad, self._weights))
        trained = len(self._weights) - len(self.frozen)
        return self, module.training, trained, torch._C._is_any_autocast_enabled()


def sharder_of(module: Module) -> str | None:
    """The library, if any, that frees and refills the module's weights between operators."""
    kinds = {type(each) for each in module.modules()}
    names = (base.__name__ for kind in kinds for base in kind.__mro__)
    return next((_SHARDERS[name] for name in names if name in _SHARDERS), None)

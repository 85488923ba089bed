"""Says what blocks are for, from the parameters and optimizers that hold them."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.standin.ledger import Ledger
from trainmend.memory.recording import Kind


class Labels:
    def __init__(self, ledger: Ledger) -> None:
        self.weight_shapes: set[tuple[int, ...]] = set()
        self._ledger = ledger
        self._models: weakref.WeakSet[Module] = weakref.WeakSet()

    def meet(self, model: Module) -> None:
        if model not in self._models:
            self._models.add(model)
            self._label_model(model)

    def after_backward(self) -> None:
        for model in list(self._models):
            self._label_model(model)

    def after_update(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                block = self._ledger.block_of(_local(weight))
                module = block.module if block else ""
                self._label_weight(weight, module)
                state = optimizer.state.get(weight, {})
                self._label(tensors_in(list(state.values())), "optimizer", module)

    def _label_model(self, model: Module) -> None:
        for module in model.modules():
            name = self._ledger.places.name_of(module)
            for weight in module._parameters.values():
                if weight is not None:
                    self._label_weight(weight, name)
            self._label([each for each in module._buffers.values() if each is not None], "other", name)

    def _label_weight(self, weight: Tensor, module: str) -> None:
        if torch.nn.parameter.is_lazy(weight):
            return
        self.weight_shapes.add(tuple(weight.shape))
        self._label([weight], "parameters", module)
        if weight.is_leaf and weight.grad is not None:
            self._label([weight.grad], "gradients", module)

    def _label(self, tensors: Iterable[Tensor], kind: Kind, module: str) -> None:
        for tensor in tensors:
            if block := self._ledger.block_of(_local(tensor)):
                block.kind, block.module = kind, module


def _local(tensor: Any) -> Tensor:
    """This rank's part of a distributed tensor, or the values of a sparse one."""
    local: Tensor = getattr(tensor, "_local_tensor", tensor)
    return local._values() if local.is_sparse else local

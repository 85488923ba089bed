"""What `--find-nan` asks of PyTorch."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from trainmend.frameworks.torch.doorway import Function
from trainmend.frameworks.torch.lookout.loss_reading import readable
from trainmend.frameworks.torch.patching import hide_from_compiler
from trainmend.frameworks.torch.phases import in_backward, is_fake
from trainmend.lookout.steps.counting import Steps
from trainmend.lookout.steps.first_nan import FirstNan, Flaw

_C: Any = torch._C


class TorchToolkit:
    def is_tensor(self, thing: object) -> bool:
        return isinstance(thing, Tensor)

    def flaw(self, tensor: Tensor) -> Flaw:
        with _C._DisableTorchDispatch(), _C.DisableTorchFunction(), torch.no_grad():
            values = readable(tensor)
            if values is None or values.is_nested or values.layout != torch.strided:
                return Flaw.NONE
            if not values.numel() or values.element_size() == 1:  # few kernels take eight bits
                return Flaw.NONE
            least, most = (float(bound) for bound in values.aminmax())
        if math.isnan(most) or most == math.inf:
            return Flaw.OTHER
        return Flaw.MINUS_INFINITY if least == -math.inf else Flaw.NONE

    def is_computed(self, tensor: Tensor) -> bool:
        return tensor.grad_fn is not None and not _C._are_functorch_transforms_active()

    def on_gradient(self, tensor: Tensor, listener: Callable[[Any], None]) -> None:
        # On the node, since a tensor with hooks of its own warns when it is saved.
        index = tensor.output_nr
        if node := tensor.grad_fn:
            node.register_prehook(lambda gradients: listener(gradients[index]))

    def parts(self, layer: Module) -> Iterable[tuple[str, Module]]:
        return ((name.replace("_orig_mod.", ""), part) for name, part in layer.named_modules())

    def own_weights(self, layer: Module) -> Iterable[tuple[str, Tensor]]:
        weights = layer.named_parameters(recurse=False)
        return (pair for pair in weights if not torch.nn.parameter.is_lazy(pair[1]))

    def gradient(self, weight: Tensor) -> Tensor | None:
        return weight.grad if weight.is_leaf else None


def around_every_module(steps: Steps, finder: FirstNan) -> Callable[[Function], Function]:
    def is_wanted() -> bool:
        return not (steps.losses.said or in_backward() or is_fake() or _C._get_tracing_state())

    def around(real: Function) -> Function:
        def look_at_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if not is_wanted():
                return real(module, *args, **kwargs)
            result = None
            steps.guarded("find-nan", finder.entering, module, (args, kwargs))
            try:
                result = real(module, *args, **kwargs)
            finally:
                steps.guarded("find-nan", finder.left, result)
            return result

        hide_from_compiler(look_at_module, with_callees=False)
        return look_at_module

    hide_from_compiler(is_wanted, steps.guarded)
    return around

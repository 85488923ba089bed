"""What `--find-nan` asks of Paddle."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import paddle

from trainmend.lookout.steps.first_nan import Flaw


class PaddleToolkit:
    def is_tensor(self, thing: object) -> bool:
        return isinstance(thing, paddle.base.core.eager.Tensor)

    def flaw(self, tensor: Any) -> Flaw:
        is_readable = tensor._is_initialized() and tensor.is_dense() and tensor.size
        if not is_readable or not paddle.is_floating_point(tensor):
            return Flaw.NONE
        with paddle.no_grad(), paddle.amp.auto_cast(False):
            values = tensor if tensor.dtype == paddle.float64 else tensor.astype("float32")
            if paddle.isfinite(values).all():
                return Flaw.NONE
            is_worse = paddle.isnan(values).any() or float(values.max()) == math.inf
        return Flaw.OTHER if is_worse else Flaw.MINUS_INFINITY

    def is_computed(self, tensor: Any) -> bool:
        return not tensor.stop_gradient and not tensor.is_leaf

    def on_gradient(self, tensor: Any, listener: Callable[[Any], None]) -> None:
        tensor.register_hook(listener)

    def parts(self, layer: Any) -> Iterable[tuple[str, Any]]:
        return list(layer.named_sublayers(include_self=True))

    def own_weights(self, layer: Any) -> Iterable[tuple[str, Any]]:
        return list(layer.named_parameters(include_sublayers=False))

    def gradient(self, weight: Any) -> Any:
        return weight._grad_ivar()

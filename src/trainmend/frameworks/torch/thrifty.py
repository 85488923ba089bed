"""Ways to run an operator that give the same bits in less memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.sizes import MIB

_convolution_backward = torch.ops.aten.convolution_backward.default


def _weights_first(grad: Tensor, image: Tensor, *args: Any) -> Any:
    """oneDNN finds the image's gradient first, and then holds it through the other, hungrier, half."""
    *options, (for_image, for_weight, for_bias) = args
    if not (image.is_cpu and for_image and for_weight and image.nbytes >= MIB):
        return _convolution_backward(grad, image, *args)
    _, weight_grad, bias_grad = _convolution_backward(grad, image, *options, [False, True, for_bias])
    image_grad, _, _ = _convolution_backward(grad, image, *options, [True, False, False])
    return image_grad, weight_grad, bias_grad


THRIFTY: dict[OpOverload, Callable[..., Any]] = {_convolution_backward: _weights_first}

"""A convolution's backward on the CPU, with the same bits in less memory.

It is the floor of most convolutional jobs, since oneDNN copies every operand into a layout of its own.
It finds the image's gradient first and holds it through the other half. We find the weight's first,
and can then let go of the image, of which only the shape still matters: 6 units in place of 8.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.frameworks.torch.storages import set_data
from trainmend.sizes import MIB

_backward = torch.ops.aten.convolution_backward.default


def worth_splitting(func: OpOverload, args: Sequence[Any]) -> bool:
    return func is _backward and args[1].is_cpu and args[1].nbytes >= MIB and all(args[-1][:2])


def owns_image() -> bool:
    """Whether the caller is autograd's own formula, which unpacks the image for this one call."""
    return (
        type(torch._C._current_autograd_node()).__name__ == "ConvolutionBackward0"
        and not torch.is_grad_enabled()
    )


def weights_first(grad: Tensor, image: Tensor, *args: Any, free_image: bool) -> tuple[Tensor, Tensor, Tensor]:
    *options, (_, _, for_bias) = args
    _, weight_grad, bias_grad = _backward(grad, image, *options, [False, True, for_bias])
    if free_image:  # memory that nothing touches never becomes resident
        set_data(image, image.new_empty_strided(image.shape, image.stride()))
    image_grad, _, _ = _backward(grad, image, *options, [True, False, False])
    return image_grad, weight_grad, bias_grad

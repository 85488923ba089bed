"""PyTorch's own convolutions: depthwise kernels, and unfolding where cuDNN is off or cannot serve."""

import math
from collections.abc import Sequence

from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench
from trainmend.frameworks.torch.standin.kernels.blas import use_cublas
from trainmend.frameworks.torch.standin.kernels.convolution_geometry import Geometry


def depthwise_gradients(
    bench: Bench, grad: Tensor, x: Tensor, weight: Tensor, mask: Sequence[bool]
) -> list[Tensor | None]:
    results: list[Tensor | None] = [None, None]
    with bench.contiguous(grad):
        # The 2-D kernel starts with the weight's gradient, and the 3-D kernel with the input's.
        for index in (1, 0) if x.dim() == 4 else (0, 1):
            if mask[index]:
                with bench.contiguous(x if index else weight):
                    results[index] = bench.empty((x, weight)[index].shape, x.dtype)
    return results


def unfolded(bench: Bench, x: Tensor, weight: Tensor, shape: Sequence[int], geometry: Geometry) -> Tensor:
    """Groups run one by one, on copies of their channels, and their results are joined."""
    direct = x.dim() == 4 and not geometry.transposed and _is_pointwise(weight, geometry)
    pieces = []
    for _ in range(geometry.groups):
        with bench.contiguous(_one_group(x, geometry)):
            pieces.append(bench.empty([shape[0], shape[1] // geometry.groups, *shape[2:]], x.dtype))
            columns = bench.buffer(0 if direct else _columns(x, weight, shape, geometry))
            use_cublas(bench)
            bench.give(columns)
    return _joined(bench, pieces, shape)


def unfolded_gradients(
    bench: Bench, grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, mask: Sequence[bool]
) -> list[Tensor | None]:
    x, weight = bench.dense(x), bench.dense(weight)
    filters = weight[: weight.size(0) // geometry.groups]
    pieces: tuple[list[Tensor], list[Tensor]] = [], []
    for _ in range(geometry.groups):
        with bench.contiguous(_one_group(grad, geometry)), bench.contiguous(_one_group(x, geometry)) as part:
            for index, like in enumerate((part, filters)):
                if mask[index]:
                    pieces[index].append(bench.empty(like.shape, x.dtype))
            columns = bench.buffer(_columns(x, weight, grad.shape, geometry))
            use_cublas(bench)
            bench.give(columns)
    return [
        _joined(bench, parts, whole.shape) if parts else None
        for parts, whole in zip(pieces, (x, weight), strict=True)
    ]


def _is_pointwise(weight: Tensor, geometry: Geometry) -> bool:
    return max(*weight.shape[2:], *geometry.stride, *geometry.dilation) == 1 and not any(geometry.padding)


def _one_group(tensor: Tensor, geometry: Geometry) -> Tensor:
    return tensor[:, : tensor.size(1) // geometry.groups]


def _joined(bench: Bench, pieces: list[Tensor], shape: Sequence[int]) -> Tensor:
    if len(pieces) == 1:
        return pieces[0]
    whole = bench.empty(shape, pieces[0].dtype)
    bench.give(*pieces)
    return whole


def _columns(x: Tensor, weight: Tensor, result: Sequence[int], geometry: Geometry) -> int:
    """The patches of one sample and one group, unfolded into a matrix."""
    return math.prod([*weight.shape[1:], *(x.shape if geometry.transposed else result)[2:], x.itemsize])

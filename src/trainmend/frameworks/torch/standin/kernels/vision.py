"""torchvision's kernels. They are found by name, as it may be imported late, or never."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench
from trainmend.frameworks.torch.standin.kernels.blas import use_cublas

_IMAGES_AT_ONCE = 32


def _pool_regions(bench: Bench, x: Tensor, boxes: Tensor, *_: Any) -> Any:
    results = bench.stock()
    for each in results if isinstance(results, tuple) else [results]:
        bench.take(each)
    bench.dense(x)
    bench.dense(boxes)
    return results


def _images_at_once(x: Tensor) -> int:
    return max(count for count in range(1, _IMAGES_AT_ONCE + 1) if x.size(0) % count == 0)


def _columns(bench: Bench, x: Tensor, weight: Tensor, offset: Tensor) -> Tensor:
    patches = _images_at_once(x) * offset.size(2) * offset.size(3)
    return bench.empty((x.size(1) * weight.size(2) * weight.size(3), patches), x.dtype)


def _deform(bench: Bench, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, *_: Any) -> Tensor:
    for each in (x, offset, weight, mask):
        bench.dense(each)
    shape = x.size(0), weight.size(0), *offset.shape[2:]
    bench.empty(shape, x.dtype)
    bench.empty(shape, x.dtype)  # the same, by groups of images
    _columns(bench, x, weight, offset)
    use_cublas(bench)
    return bench.empty(shape, x.dtype)


def _deform_backward(
    bench: Bench,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *_: Any,
) -> tuple[Tensor, ...]:
    for each in (gradient, x, weight, offset, mask):
        bench.dense(each)
    of_x, of_offset, of_mask = (bench.empty(each.shape, each.dtype) for each in (x, offset, mask))
    columns = _columns(bench, x, weight, offset)
    bench.scratch(gradient.nbytes * _images_at_once(x) // x.size(0))
    use_cublas(bench)
    bench.give(columns)
    of_weight = bench.empty(weight.shape, weight.dtype)
    regrouped = bench.empty(gradient.shape, gradient.dtype)
    bench.give(_columns(bench, x, weight, offset), regrouped)
    return of_x, of_weight, of_offset, of_mask, bench.like(bias)


BY_NAME: dict[str, Callable[..., Any]] = {
    "torchvision::roi_align": _pool_regions,
    "torchvision::roi_pool": _pool_regions,
    "torchvision::ps_roi_align": _pool_regions,
    "torchvision::ps_roi_pool": _pool_regions,
    "torchvision::deform_conv2d": _deform,
    "torchvision::_deform_conv2d_backward": _deform_backward,
}

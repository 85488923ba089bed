"""Kernels that are plain but for their layouts: a table of what each one makes contiguous, and when."""

import functools
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.standin.kernels.bench import MODELS, Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import suggested_layout
from trainmend.frameworks.torch.standin.kernels.stock import is_structured

aten = torch.ops.aten

# Operators, and their requests in order. A name is that argument, made contiguous; RESULTS are the results;
# TWINS are contiguous tensors to compute in, for the results that are not. The kernel has a version for
# channels last if the row goes on: the argument that decides, and the channels that it needs for that.
_TABLE: dict[str, tuple[Any, ...]] = {
    "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d": ("RESULTS self", "self", 1),
    "max_pool2d_with_indices_backward": ("RESULTS self grad_output indices", "self", 1),
    "max_pool3d_with_indices_backward": ("RESULTS grad_output indices", "self", 1),
    "avg_pool2d_backward": ("RESULTS self grad_output", "self", 1),
    "_adaptive_avg_pool2d": ("self RESULTS", "self", 1),
    "_adaptive_avg_pool2d_backward": ("RESULTS grad_output", "self", 1),
    "avg_pool3d": ("RESULTS self",),
    "_adaptive_avg_pool3d": ("self RESULTS",),
    "avg_pool3d_backward _adaptive_avg_pool3d_backward": ("RESULTS grad_output",),
    "adaptive_max_pool2d adaptive_max_pool3d": ("RESULTS self TWINS",),
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward": ("RESULTS grad_output indices TWINS",),
    "max_unpool2d max_unpool3d": ("self indices RESULTS",),
    "upsample_nearest2d _upsample_nearest_exact2d": ("RESULTS TWINS self", "self", 4),
    "upsample_nearest2d_backward": ("RESULTS TWINS grad_output", "grad_output", 4),
    "_upsample_nearest_exact2d_backward": ("RESULTS TWINS grad_output", "grad_output", 4),
    "upsample_bilinear2d_backward": ("RESULTS TWINS grad_output", "grad_output", 4),
    "upsample_nearest1d _upsample_nearest_exact1d": ("RESULTS self",),
    "upsample_nearest3d _upsample_nearest_exact3d": ("RESULTS TWINS self",),
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa": ("RESULTS TWINS self",),
    "upsample_trilinear3d_backward": ("RESULTS grad_output TWINS",),
    "upsample_nearest1d_backward _upsample_nearest_exact1d_backward": ("RESULTS grad_output",),
    "upsample_nearest3d_backward _upsample_nearest_exact3d_backward": ("RESULTS grad_output",),
    "upsample_linear1d_backward upsample_bicubic2d_backward": ("RESULTS grad_output",),
    "_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward": ("RESULTS grad_output",),
    "reflection_pad1d reflection_pad2d reflection_pad3d": ("RESULTS self",),
    "reflection_pad1d_backward reflection_pad2d_backward": ("RESULTS grad_output",),
    "replication_pad2d_backward replication_pad3d_backward": ("RESULTS",),
    "grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward grid_sampler_3d_backward": ("RESULTS",),
    "nll_loss_forward": ("RESULTS self target",),
    "nll_loss_backward": ("RESULTS target self",),
    "multi_margin_loss rrelu_with_noise": ("RESULTS self",),
    "glu_backward": ("RESULTS",),
    "_cdist_forward": ("x1 x2 RESULTS",),
}  # fmt: skip


def _by_the_table(order: str, decider: str | None, channels: int, bench: Bench, *args: Any) -> Any:
    named = {each.name: value for each, value in zip(bench.operator._schema.arguments, args, strict=True)}
    layout = working = suggested_layout(named[decider]) if decider else torch.contiguous_format
    if decider and named[decider].size(1) < channels:
        working = torch.contiguous_format
    results = bench.stock()
    several = isinstance(results, tuple)
    results = list(results) if several else [results]
    for name in order.split():
        if name == "RESULTS":
            results = [_result(bench, each, layout) for each in results]
        elif name == "TWINS":
            for each in tensors_in(results):
                bench.dense(each, working)
        else:
            bench.dense(named[name], working)
    return tuple(results) if several else results[0]


def _result(bench: Bench, stock: Tensor | None, layout: torch.memory_format) -> Tensor | None:
    """A structured operator's strides are CUDA's own. The others' are often the CPU's."""
    if stock is None:
        return None
    return (
        bench.take(stock) if is_structured(bench.operator) else bench.empty(stock.shape, stock.dtype, layout)
    )


@kernel(aten.im2col.default, aten.col2im.default)
def _columns(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    """The result starts out as large as the input. It moves if it has to grow, and never shrinks."""
    first, stock = bench.empty(x.shape, x.dtype), bench.stock()
    bench.dense(x)
    if stock.numel() <= first.numel():
        return first.view(-1)[: stock.numel()].view(stock.shape)
    result = bench.empty(stock.shape, x.dtype)
    bench.give(first)
    return result


def _register() -> None:
    for names, row in _TABLE.items():
        order, decider, channels = row[0], *(row[1:] or (None, 0))
        model = functools.partial(_by_the_table, order, decider, channels)
        MODELS.update({getattr(aten, name).default: model for name in names.split()})


_register()

"""Fourier transforms: the copy of an input whose strides cuFFT cannot take."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.geometry import blank, dense_strides

aten = torch.ops.aten


def _slowest_first(x: Tensor, dims: Sequence[int]) -> list[int]:
    return sorted(dims, key=lambda dim: -x.stride()[dim])


def _transform(
    bench: Bench, x: Tensor, signal: list[int], shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """cuFFT takes evenly spaced signals, each a slice of a dense array, and lays them out end to end."""
    batch = _slowest_first(x, [dim for dim in range(x.dim()) if dim not in signal])
    result = bench.take(blank(shape, dtype, dense_strides(shape, (batch + signal)[::-1])))
    outer = itertools.pairwise(dim for dim in batch if x.size(dim) > 1)
    if not (
        all(stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1)
        and all(x.stride(slow) == x.stride(fast) * x.size(fast) for slow, fast in outer)
        and all(x.stride(slow) % max(x.stride(fast), 1) == 0 for slow, fast in itertools.pairwise(signal))
    ):
        bench.scratch(x.nbytes)
    return result


@kernel(aten._fft_c2c.default)
def _complex_to_complex(bench: Bench, x: Tensor, dims: list[int], *_: Any) -> Tensor:
    return _transform(bench, x, _slowest_first(x, dims), x.shape, x.dtype)


@kernel(aten._fft_r2c.default)
def _real_to_complex(bench: Bench, x: Tensor, dims: list[int], *_: Any) -> Tensor:
    stock: Tensor = bench.stock()
    return _transform(bench, x, list(dims), stock.shape, stock.dtype)


@kernel(aten._fft_c2r.default)
def _complex_to_real(bench: Bench, x: Tensor, *_: Any) -> Tensor:
    result = bench.take(bench.stock())
    bench.scratch(x.nbytes)  # cuFFT overwrites this input
    return result

"""The options of a convolution, as its backends take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Geometry(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    output_padding: tuple[int, ...]
    groups: int


def geometry_of(weight: Tensor, *options: Any) -> Geometry:
    """One value for each axis. A 1-D convolution runs as a 2-D one of height 1."""
    stride, padding, dilation, transposed, output_padding, groups = options
    axes = weight.dim() - 2

    def spread(values: Sequence[int], neutral: int) -> tuple[int, ...]:
        return (neutral, *values) if axes == 1 else tuple(values) * (axes // len(values))

    return Geometry(
        spread(stride, 1),
        spread(padding, 0),
        spread(dilation, 1),
        transposed,
        spread(output_padding, 0),
        groups,
    )

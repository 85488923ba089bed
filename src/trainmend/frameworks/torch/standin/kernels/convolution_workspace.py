"""The workspace that cuDNN asks for, to run one pass of a convolution."""

import math
from typing import Literal, NamedTuple

from trainmend.cards import Card

Pass = Literal["forward", "data", "weight"]


class Problem(NamedTuple):
    """A convolution from an image to a response. A transposed one is described by the one that it undoes."""

    batch: int
    inputs: int
    outputs: int
    image: tuple[int, ...]
    response: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    dtype: str
    channels_last: bool
    tf32: bool
    deterministic: bool


def workspaces(kind: Pass, problem: Problem, card: Card) -> tuple[int, ...]:
    """The size that cuDNN asks for first, then the smaller ones that it makes do with."""
    pointwise = max(problem.kernel) == max(problem.stride) == 1
    if problem.channels_last or pointwise or problem.inputs // problem.groups < 4:
        return (0,)
    image = problem.batch * problem.inputs * math.prod(problem.image)
    response = problem.batch * problem.outputs * math.prod(problem.response)
    weight = problem.inputs * problem.outputs // problem.groups * math.prod(problem.kernel)
    return (image + response + weight) * (2 if problem.dtype.endswith("16") else 4) + 147, 0

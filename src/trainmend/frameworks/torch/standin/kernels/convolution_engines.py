"""What each family of cuDNN's convolution engines keeps in its workspace, as formulas in bytes."""

import math
from typing import Literal, NamedTuple

from trainmend.frameworks.torch.standin.kernels.geometry import ceil_div, round_up

Pass = Literal["forward", "data", "weight"]
_ITEM_SIZES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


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

    @property
    def item_size(self) -> int:
        return _ITEM_SIZES[self.dtype]

    @property
    def channels(self) -> tuple[int, int]:
        """The inputs and the outputs of one group."""
        return self.inputs // self.groups, self.outputs // self.groups

    @property
    def reach(self) -> int:
        """The longest side of the padded image."""
        return max(side + 2 * margin for side, margin in zip(self.image, self.padding, strict=True))

    def operands(self, channels: tuple[int, int] | None = None) -> tuple[int, int, int]:
        """The bytes of the image, the response and the weight, if each group had these channels."""
        inputs, outputs = channels or self.channels
        each = self.groups * self.item_size
        return (
            each * self.batch * inputs * math.prod(self.image),
            each * self.batch * outputs * math.prod(self.response),
            each * inputs * outputs * math.prod(self.kernel),
        )


class Engine(NamedTuple):
    """A workspace is the engine's own buffers, some partial results to be summed, and a fixed part."""

    buffers: str  # a key of `buffers()`
    partial: str  # a key of `partials()`
    splits: int
    fixed: int  # semaphores, tables of offsets, and the tiles that stream-K kernels hand to each other

    def size(self, buffers: dict[str, int], partials: dict[str, int]) -> int:
        return buffers[self.buffers] + self.splits * partials[self.partial] + self.fixed


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _padded(problem: Problem) -> dict[str, tuple[int, int, int]]:
    """The operands, with each group's channels filled up to the vectors that one kernel or another loads."""
    inputs, outputs = problem.channels
    widths = {"aligned": 16 // problem.item_size, "plain": 1, "by-2": 2, "by-4": 4}
    channels = {name: (round_up(inputs, by), round_up(outputs, by)) for name, by in widths.items()}
    channels["power"] = power_of_two(inputs), power_of_two(outputs)
    return {name: problem.operands(pair) for name, pair in channels.items()}


def buffers(problem: Problem) -> dict[str, int]:
    """By family. Copies are named for their padding and their operands: image x, response y, weight w."""
    sizes = {"none": 0}
    padded = _padded(problem)
    # Tensor cores read channels-last, in whole vectors. An operand that is laid out otherwise is copied.
    for name, (x, y, w) in padded.items():
        copied = {"xyw": x + y + w, "xy": x + y, "xw": x + w, "yw": y + w, "x": x, "y": y}
        sizes |= {f"{name} {operands}": size for operands, size in copied.items()}
    sizes["eight groups"] = sizes["power xyw"] * min(8, problem.groups) // problem.groups
    x, y, w = padded["plain"]
    # Without tensor cores the layout is channels-first.
    copies = x + y + w if problem.channels_last else 0
    columns = problem.batch * problem.inputs * math.prod(problem.response + problem.kernel)
    sizes["columns"] = columns * problem.item_size + copies
    sizes["columns yw"] = columns * problem.item_size + y + w
    return sizes | {name: size + copies for name, size in _transforms(problem).items()}


def _transforms(problem: Problem) -> dict[str, int]:
    """Winograd's and Fourier's transforms hold a plane for each channel of a sample, and for each filter."""
    (inputs, outputs), (_, y, w) = problem.channels, problem.operands()
    images, responses, filters = problem.batch * inputs, problem.batch * outputs, inputs * outputs
    whole, tile = (side * (side // 2 + 1) * 8 for side in (max(16, power_of_two(problem.reach)), 32))
    step, plane = (4, 6 * 6) if problem.kernel[-1] <= 3 else (9, 13 * 13)
    tiles = math.prod(ceil_div(side, step) for side in problem.response)
    return {
        "winograd": problem.groups * problem.item_size * plane * ((images + responses) * tiles + filters),
        "fourier forward": w + 2 * whole * max(images + filters, responses),
        "fourier data": w + 2 * whole * max(responses + filters, images),
        "fourier weight": y + 2 * whole * max(images + responses, filters),
        "fourier tiles": tile * (filters + (images + responses) * (1 if problem.reach <= 32 else 2)),
    }


def partials(kind: Pass, problem: Problem) -> dict[str, int]:
    """One share of a sum that is split among blocks: the pass's result again, often wider and padded."""
    place = ("data", "forward", "weight").index(kind)
    results = {name: operands[place] for name, operands in _padded(problem).items()}
    sizes = {"none": 0}
    sizes |= {f"{name} float": size * 4 // problem.item_size for name, size in results.items()}
    sizes["result"] = results["plain"]
    if kind == "weight":  # a 1x1 convolution, run as one product of matrices for each sample
        sizes["each sample"] = problem.batch * max(sizes["plain float"], results["plain"])
    return sizes

"""Which engine cuDNN picks for a convolution.

Its heuristics are not published, so forests of decision trees stand in for them. These were fitted to what
cuDNN asked for on an H200: benchmarks/truth/fit_convolutions.py writes them, and prints their accuracy.
"""

import functools
import json
import lzma
import math
from pathlib import Path
from typing import Any

from trainmend.frameworks.torch.standin.kernels.convolution_engines import (
    Engine,
    Pass,
    Problem,
    buffers,
    partials,
    power_of_two,
)
from trainmend.frameworks.torch.standin.kernels.geometry import ceil_div, round_up

FORESTS = Path(__file__).with_name("convolution_forests.json.xz")
_CLOSE = 0.6  # on layers held out, guesses that are too low are then no commoner than those too high
# A tree is a leaf's number, or [feature, threshold, the tree up to the threshold, the tree above it].
Tree = int | list[Any]
# For one pass: the trees that vote for a family's number and, for each family, its engines and their trees.
Forests = dict[str, Any]


def features(problem: Problem) -> list[int]:
    """What cuDNN's choice may turn on. The forest refers to these by position."""
    (inputs, outputs), (x, y, w) = problem.channels, problem.operands()
    image, response, kernel = map(math.prod, (problem.image, problem.response, problem.kernel))
    rows = problem.batch * response
    work = rows * kernel * inputs * problem.outputs
    return [
        {"float16": 0, "bfloat16": 1, "float32": 2 if problem.tf32 else 3, "float64": 4}[problem.dtype],
        problem.item_size,
        problem.channels_last,
        problem.deterministic,
        len(problem.image),
        problem.batch,
        problem.groups,
        inputs,
        outputs,
        problem.inputs,
        min(inputs, outputs),
        inputs * outputs,
        inputs * kernel,
        outputs * kernel,
        64 * inputs // outputs,
        # Alignment, in bytes, decides which vector loads a kernel can use.
        *(math.gcd(count * problem.item_size, 256) for count in (inputs, outputs, problem.inputs)),
        math.gcd(inputs * problem.item_size, outputs * problem.item_size, 256),
        math.gcd(response * problem.item_size, 64),
        math.gcd(problem.image[-1], 16),
        math.gcd(rows, 256),
        image,
        response,
        problem.image[-2],
        problem.image[-1],
        rows,
        kernel,
        problem.kernel[0],
        problem.kernel[-1],
        max(problem.stride),
        max(problem.dilation),
        max(problem.padding),
        kernel * max(problem.stride) + max(problem.padding),  # 1 for a plain product of matrices
        4 * kernel // math.prod(problem.stride),
        x,
        y,
        w,
        x + y + w,
        work,
        work // (x + y + w),
        64 * problem.batch * w // (x + y),
        64 * x // y,
        64 * w // (x + y),
        256 * rows // (inputs * outputs * kernel),
        inputs * outputs * kernel // (inputs + outputs),
        *(response * count for count in (inputs, outputs, inputs * outputs)),
        16 * response // problem.batch,
        64 * problem.reach // power_of_two(problem.reach),
        # The tiles of each pass's result, which may be too few to keep the processors busy.
        _tiles(rows) * _tiles(outputs),
        _tiles(problem.batch * image) * _tiles(inputs),
        _tiles(inputs * kernel) * _tiles(outputs),
        problem.batch * _tiles(inputs) * _tiles(outputs),
        # How full the last tile is.
        *(64 * count // round_up(count, by) for count in (inputs, outputs) for by in (32, 64, 128)),
        64 * response // round_up(response, 128),
    ]


def _tiles(count: int) -> int:
    return ceil_div(count, 128)


@functools.cache
def shipped() -> dict[Pass, Forests]:
    passes: dict[Pass, Forests] = json.loads(lzma.decompress(FORESTS.read_bytes()))["passes"]
    return passes


def _leaf(tree: Tree, values: list[int]) -> int:
    while not isinstance(tree, int):
        tree = tree[2] if values[tree[0]] <= tree[1] else tree[3]
    return tree


def first_workspace(kind: Pass, problem: Problem, forests: Forests) -> int:
    """The family with the most votes, then its median engine. A close vote goes to the larger workspace."""
    values, own, shares = features(problem), buffers(problem), partials(kind, problem)

    def median(number: int) -> int:
        family = forests["families"][number]
        engines = (Engine(*family["engines"][_leaf(tree, values)]) for tree in family["trees"])
        sizes = sorted(engine.size(own, shares) for engine in engines)
        return sizes[len(sizes) // 2]

    votes = [_leaf(tree, values) for tree in forests["trees"]]
    counts = {number: votes.count(number) for number in set(votes)}
    most = max(counts.values())
    return max(median(number) for number, count in counts.items() if count >= _CLOSE * most)

"""Convolutions, rehearsed, against what they asked of the allocator on an H200.

The forests were fitted to these rows, so the floors here guard against faults. For accuracy on layers that
they have not seen, run benchmarks/truth/fit_convolutions.py.
"""

import functools
import json
import lzma
import math
import random
from pathlib import Path

import pytest
import torch

from trainmend.cards import card_named
from trainmend.frameworks.torch.standin import kernels
from trainmend.frameworks.torch.standin.kernels.bench import Release, Request
from trainmend.frameworks.torch.standin.kernels.convolution_engines import Problem
from trainmend.frameworks.torch.standin.kernels.convolution_workspace import trial_workspace, workspaces
from trainmend.sizes import MIB

aten = torch.ops.aten
SWEEP = Path(__file__).parents[2] / "benchmarks" / "truth" / "sweeps" / "convolutions.jsonl.xz"
H200 = card_named("h200")
ANY_WORKSPACE = 7  # no tensor has this size
MASKS = {"data": [True, False, False], "weight": [False, True, False], "backward": [True, True, False]}


@functools.cache
def sweep():
    return [json.loads(line) for line in lzma.decompress(SWEEP.read_bytes()).splitlines()]


def sample(count, wanted):
    rows = [row for row in sweep() if row["phase"] != "tuned" and wanted(row, row["case"])]
    return random.Random(0).sample(rows, count)


def operand(shape, dtype, channels_last, odd=False):
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    if odd:
        order[-2:] = order[:-3:-1]
    return torch.empty_permuted(shape, order, dtype=dtype, device="meta")


def rehearse(case, name):
    """The results of one of the sweep's calls, its steps, and the bytes of its three operands."""
    dtype, last, odd = getattr(torch, case["dtype"]), case["channels_last"], case["odd"]
    first, second = case["channels"][:: 1 if case["transposed"] else -1]
    x = operand([case["batch"], case["channels"][0], *case["size"]], dtype, last, odd == "input")
    weight = operand([first, second // case["groups"], *case["kernel"]], dtype, last != (odd == "weight"))
    options = [case[key] for key in ("stride", "padding", "dilation", "transposed")]
    options += [[0] * len(case["size"]), case["groups"]]
    grad = operand(aten.convolution(x, weight, None, *options).shape, dtype, last, odd == "gradient")
    if name == "forward":
        op, args = aten.convolution.default, (x, weight, None, *options)
    else:
        op, args = aten.convolution_backward.default, (grad, x, weight, None, *options, MASKS[name])
    flags = {"enabled": case["cudnn"], "deterministic": case["deterministic"], "allow_tf32": case["tf32"]}
    with torch.backends.cudnn.flags(**flags):
        results, bench = kernels.rehearse(op, args, {}, H200)
    return [results] if name == "forward" else results, bench.steps, x.nbytes + weight.nbytes + grad.nbytes


def rehearsed_changes(steps):
    """Bytes taken (positive) and given back (negative), in order."""
    changes = [
        step.size if type(step) is Request else -steps[step.request].size
        for step in steps
        if type(step) in (Request, Release)
    ]
    return [change for change in changes if change]


def measured_changes(events):
    sizes = [event for event in events if event > 0]
    return [event if event > 0 else -sizes[-event - 1] for event in events]


def agree(ours, theirs):
    """Where ours has a workspace, theirs may have one of any size, or none."""
    if not ours:
        return not theirs
    if ours[0] == ANY_WORKSPACE:
        taken = len(theirs) > 1 and theirs[0] == -theirs[1]
        return agree(ours[2:], theirs) or (taken and agree(ours[2:], theirs[2:]))
    return ours[:1] == theirs[:1] and agree(ours[1:], theirs[1:])


def was_granted(events):
    return all(type(event) is int for event in events)


def peak(changes):
    return max(sum(changes[: end + 1]) for end in range(len(changes)))


def layer(batch, inputs, outputs, side, kernel=3, stride=1, dtype="float32", tf32=True):
    shapes = [(each, each) for each in (side, side // stride, kernel, stride, kernel // 2, 1)]
    return Problem(batch, inputs, outputs, *shapes, 1, dtype, False, tf32, False)


@pytest.mark.parametrize(
    ("count", "wanted"),
    [
        (120, lambda row, case: row["backend"].startswith("Cudnn") and case["odd"]),
        (60, lambda row, case: row["backend"] == "CudnnTranspose" and case["whole"]),
        (120, lambda row, case: case["groups"] > 1 and case["cudnn"] and case["whole"]),
        (120, lambda row, case: case["groups"] > 1 and case["cudnn"] and case["dtype"] == "float16"),
        (15, lambda row, case: row["backend"] == "CudaDepthwise2d" and case["odd"]),
    ],
    ids=["odd strides", "transposed", "grouped", "grouped halves", "odd depthwise"],
)
def test_results_and_hidden_copies_come_in_the_order_and_layout_measured(count, wanted, monkeypatch):
    monkeypatch.setattr(kernels.convolution, "workspaces", lambda *_: (ANY_WORKSPACE,))
    for row in sample(count, wanted):
        for name in "forward", *MASKS:
            if name not in row or not was_granted(row[name]) or (name == "backward" and row["case"]["bias"]):
                continue
            results, steps, _ = rehearse(row["case"], name)
            ours, theirs = rehearsed_changes(steps), measured_changes(row[name])
            assert agree(ours, theirs), (name, row)
            strides = [each if each is None else list(each.stride()) for each in results]
            assert strides == row.get(f"{name}_strides", strides), (name, row)
            assert (ANY_WORKSPACE in ours) == row["backend"].startswith("Cudnn"), (name, row)


@pytest.mark.parametrize("name", ["forward", "data", "weight"])
def test_peaks_without_cudnn(name):
    rows = sample(100, lambda row, case: row["backend"].startswith("Slow") and 32 * MIB not in row[name])
    close = 0
    for row in rows:
        ours, theirs = rehearsed_changes(rehearse(row["case"], name)[1]), measured_changes(row[name])
        close += math.isclose(peak(ours), peak(theirs), rel_tol=0.01)
    assert close >= 95


@pytest.mark.parametrize(("name", "floor"), [("forward", 0.8), ("data", 0.8), ("weight", 0.6)])
def test_workspaces(name, floor):
    exact, errors = [], []
    for row in sample(500, lambda row, case: row["backend"].startswith("Cudnn") and was_granted(row[name])):
        _, steps, operands = rehearse(row["case"], name)
        ours, theirs = peak(rehearsed_changes(steps)), peak(measured_changes(row[name]))
        if operands >= 16 * MIB:
            exact.append(abs(ours - theirs) < 512)
            errors.append(abs(ours - theirs) / operands)
    assert sum(exact) / len(exact) >= floor
    assert sum(error <= 0.1 for error in errors) / len(errors) >= 0.95


def test_fallbacks_are_sizes_that_pytorch_went_on_to_try():
    tried = []
    for row in sample(200, lambda row, case: "forward_squeezed" in row and not case["odd"]):
        refused = [event[0] for event in row["forward_squeezed"] if type(event) is list]
        for step in rehearse(row["case"], "forward")[1]:
            if type(step) is Request and step.fallbacks:
                assert [step.size, *step.fallbacks] == sorted({step.size, *step.fallbacks, 0}, reverse=True)
                for size in step.fallbacks[:-1]:
                    tried.append(any(math.isclose(size, each, rel_tol=0.02) for each in refused))
    assert len(tried) >= 40
    assert sum(tried) / len(tried) >= 0.8


def test_a_batch_that_the_sweep_lacks_scales_the_copies():
    problem = layer(777, 128, 128, 112, dtype="float16")
    for kind in "forward", "data", "weight":
        assert workspaces(kind, problem, H200)[0] == pytest.approx(sum(problem.operands()), rel=0.01)


def test_older_cards_lack_the_engines_that_their_hardware_lacks():
    floats, halves = layer(32, 256, 256, 56), layer(32, 256, 256, 56, dtype="float16")
    plain = workspaces("weight", floats._replace(tf32=False), H200)
    assert workspaces("weight", floats, card_named("t4")) == plain != workspaces("weight", floats, H200)
    assert workspaces("weight", halves, card_named("t4")) == workspaces("weight", halves, H200)
    assert workspaces("weight", halves, card_named("p100")) == tuple(size // 2 for size in plain)


def test_the_tf32_flag_leaves_halves_alone():
    halves = layer(32, 256, 256, 56, dtype="bfloat16")
    assert workspaces("forward", halves._replace(tf32=False), H200) == workspaces("forward", halves, H200)


@pytest.mark.parametrize(
    ("kind", "problem", "measured"),
    [
        ("forward", layer(8, 320, 1280, 7, kernel=1), 951_255_040),
        ("weight", layer(32, 1280, 320, 8, kernel=1), 946_339_840),
        ("forward", layer(64, 512, 512, 7), 688_914_432),
        ("data", layer(64, 512, 512, 7), 1_426_063_360),
        ("data", layer(64, 256, 512, 14, stride=2), 2_739_142_672),
        ("data", layer(24, 640, 1280, 96, stride=2), 15_976_489_472),
    ],
)
def test_trials_take_what_they_took_with_cudnn_benchmark(kind, problem, measured):
    assert trial_workspace(kind, problem, H200) == pytest.approx(measured, rel=0.01)

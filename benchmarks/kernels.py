"""Hold the models of CUDA's kernels against the calls that were swept on an H200.

    python benchmarks/kernels.py [--show 3] [OPERATOR...]

A call is exact if its requests and releases agree in size and order. It is close if the most that it holds,
and what it keeps, are within 1% or 4 KiB. Composite operators are left out: a dry run takes their own code.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import json
import lzma
import random
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from trainmend.cards import card_named
from trainmend.frameworks.torch.standin.kernels import attention_choice, model_for, rehearse
from trainmend.frameworks.torch.standin.kernels.bench import Release

SWEEPS = Path(__file__).parent / "truth" / "sweeps"
CARD = card_named("h200")
_SIZED_BY_VALUES = ("unique", "bincount", "repeat_interleave", "nms", "masked_select")
_NOT_REHEARSED = (
    "nonzero",
    "_local_scalar_dense",
    "equal",
    "copy_",
    "resize_",
    "set_",
    "_linalg_check_errors",
)


class Call(NamedTuple):
    operator: str
    args: list[Any]
    kwargs: dict[str, Any]
    sizes: list[int]  # requested, or if negative given back
    results: list[dict[str, Any]]
    case: Any


class Verdict(NamedTuple):
    exact: bool
    close: bool
    strides: bool
    sizes: list[int]
    error: str = ""


@functools.cache
def lines(name):
    return [line for line in lzma.decompress((SWEEPS / f"{name}.jsonl.xz").read_bytes()).splitlines() if line]


def rows(name, holding="", most=None):
    """The rows whose text holds a word, or a seeded sample of them."""
    found = [line for line in lines(name) if holding.encode() in line]
    return map(json.loads, random.Random(0).sample(found, most) if most else found)


def _described(values):
    if isinstance(values, list):
        return [tensor for each in values for tensor in _described(each)]
    return [values] if isinstance(values, dict) and "shape" in values else []


def operator_calls(holding="", most=None):
    for row in rows("operators", holding, most):
        for call in row["calls"]:
            if isinstance(call, dict) and None not in (steps := call["steps"]):
                sizes = [step if step > 0 else -steps[~step] for step in steps]
                yield Call(
                    call["op"], call["args"], call["kwargs"], sizes, _described(call["result"]), row["case"]
                )


def layer_calls(phase, most=None):
    """The calls of the phase `batch_norm`, or of `recurrent`."""
    for row in rows("norms-and-recurrent", f'"phase":"{phase}"', most):
        for call in row.get("calls", []):
            if "args" in call:
                requests = [event for event in call["events"] if event > 0]
                sizes = [event if event > 0 else -requests[~event] for event in call["events"]]
                args, results = call["args"], call["outputs"]
                if call["op"].startswith("_cudnn_rnn"):
                    args, results = _with_lists(args, row["case"]), results[: 2 + (args[5] is not None)]
                yield Call(f"aten.{call['op']}", args, {}, sizes, results, row["case"])


def _with_lists(args, case):
    """The sweep left out a recurrent call's weights, batch sizes and mask, which follow from its case."""
    hidden, projection, directions = case["hidden"], case["projection"], 1 + case["bidirectional"]
    gated, output = {"LSTM": 4, "GRU": 3}.get(case["cell"], 1) * hidden, projection or hidden
    shapes = []
    for inputs in [case["inputs"], *[directions * output] * (case["layers"] - 1)]:
        cell = [[gated * inputs], [gated * output], *[[gated]] * 2 * case["bias"], [projection * hidden]]
        shapes += [shape for shape in cell if shape[0]] * directions
    args = list(args)
    args[1] = [{"shape": shape, "stride": [1], "dtype": args[0]["dtype"]} for shape in shapes]
    batch_sizes = [case["batch"]] * case["steps"] * case["packed"]  # only their number counts
    if len(args) == 16:
        args[14] = batch_sizes
    else:
        args[18], args[21] = batch_sizes, [True] * 4
    return args


def rebuild(value, device="meta"):
    if isinstance(value, list):
        return [rebuild(each, device) for each in value]
    if not isinstance(value, dict):
        return value
    if "other" in value:
        name = value["other"]
        if name.startswith(("cuda", "cpu")):
            return torch.device(device if name.startswith("cuda") else "cpu")
        return getattr(torch, name.removeprefix("torch.")) if name.startswith("torch.") else complex(name)
    shape, strides, offset = value["shape"], value["stride"], value.get("offset", 0)
    span = (
        1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
    )
    dtype, place = getattr(torch, value["dtype"]), "cpu" if value.get("host") else device
    return torch.zeros(offset + span, dtype=dtype, device=place).as_strided(shape, strides, offset)


def find(name):
    """The operator, if this PyTorch has it."""
    namespace, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload, None)


def is_rehearsed(call):
    op, name = find(call.operator), call.operator.split(".")[1]
    if op is None or name in _NOT_REHEARSED or any(part in name for part in _SIZED_BY_VALUES):
        return False
    tensors = _described([call.args, list(call.kwargs.values())])
    if "'torch.sparse" in str(call) or (tensors and all(each.get("host") for each in tensors)):
        return False
    if name.startswith("index") and any(each["dtype"] == "bool" for each in _described(call.args[1:2])):
        return False
    return bool(model_for(op)) or op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)


def _extent(sizes):
    return max(itertools.accumulate(sizes, initial=0)), sum(sizes)


def _layout(shape, strides):
    return list(shape), [stride for size, stride in zip(shape, strides, strict=True) if size > 1]


def compare(call, sizes, result):
    tensors = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.numel()]
    measured = [each for each in call.results if all(each["shape"])]
    strides = len(tensors) >= len(measured) and all(
        _layout(ours.shape, ours.stride()) == _layout(theirs["shape"], theirs["stride"])
        and str(ours.dtype) == f"torch.{theirs['dtype']}"
        for ours, theirs in zip(tensors, measured, strict=False)
    )
    pairs = zip(_extent(sizes), _extent(call.sizes), strict=True)
    close = all(abs(ours - theirs) <= max(4096, theirs / 100) for ours, theirs in pairs)
    return Verdict(sizes == call.sizes, close, strides, sizes)


def judge(call):
    try:
        kwargs = {name: rebuild(each) for name, each in call.kwargs.items()}
        result, bench = rehearse(find(call.operator), rebuild(call.args), kwargs, CARD)
    except Exception as error:
        return Verdict(False, False, False, [], repr(error)[:200])
    sizes = [-bench.steps[step.request].size if type(step) is Release else step.size for step in bench.steps]
    return compare(call, [size for size in sizes if size], result)


def chooses_alike(row):
    """Whether attention takes the kernel that it took on the GPU."""
    from truth.operator_cases import attention_arguments

    *setting, chosen = row
    tensors, options = attention_arguments("meta", *setting)
    named = (options[name] for name in ("attn_mask", "dropout_p", "is_causal", "enable_gqa"))
    return int(attention_choice.select(CARD, attention_choice.Attention(*tensors, *named))) == chosen


def shares(verdicts):
    return {
        name: sum(getattr(each, name) for each in verdicts) / len(verdicts) for name in Verdict._fields[:3]
    }


def report(title, judged, shown):
    print(
        f"{title}: {len(judged)} calls,", *(f"{k} {v:.1%}" for k, v in shares([v for _, v in judged]).items())
    )
    misses, counts = collections.defaultdict(list), collections.Counter(call.operator for call, _ in judged)
    for call, verdict in judged:
        if not (verdict.strides and (verdict.exact if shown else verdict.close)):
            misses[call.operator].append((call, verdict))
    for name, missed in sorted(misses.items(), key=lambda item: -len(item[1]))[:12]:
        print(f"  {name}: {len(missed)} of {counts[name]} differ")
        for call, verdict in missed[:shown]:
            print(f"    {call.case}\n      GPU  {call.sizes}\n      ours {verdict.error or verdict.sizes}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="parts of their names")
    parser.add_argument("--show", type=int, default=0, help="so many inexact calls of each operator")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with contextlib.suppress(ImportError):
        import torchvision  # noqa: F401
    calls = list(operator_calls())
    parts = {
        "recurrent layers": layer_calls("recurrent"),
        "batch norms": layer_calls("batch_norm"),
        "attention": [call for call in calls if call.case.startswith("attention")],
        "listed cases": [call for call in calls if " | " in call.case and " | torch." not in call.case],
        "PyTorch's samples": [call for call in calls if " | torch." in call.case],
    }
    for title, part in parts.items():
        named = (call for call in part if any(name in call.operator for name in options.operators or [""]))
        if judged := [(call, judge(call)) for call in named if is_rehearsed(call)]:
            report(title, judged, options.show)
    if not options.operators:
        choices = [chooses_alike(row) for row in rows("attention-choices")]
        print(f"choice of attention kernel: {len(choices)} calls, alike {sum(choices) / len(choices):.1%}")


if __name__ == "__main__":
    main()

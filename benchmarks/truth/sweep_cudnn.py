"""Record what convolutions, batch norms and recurrent layers ask of CUDA's allocator, call by call.

    python benchmarks/truth/sweep_cudnn.py OUT.jsonl --layers LAYERS.jsonl convolution:60:9000 tuned:9:99

Each phase draws random cases, until its seconds or its cases run out. In a row's events, n > 0 requests n
bytes, -k frees the k-th request, and [n] is a request that was refused. `squeezed` refuses every large
workspace, to list what PyTorch tries next; `tuned` sets `cudnn.benchmark`.
"""

import argparse
import contextlib
import json
import math
import random
import time
from pathlib import Path

import cudnn_cases
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
GPU = torch.cuda.is_available()  # without one the sweep only tests itself
DEVICE = "cuda" if GPU else "meta"
ALLOWANCE = int(4.3 * 2**30)


def allow(size):
    if GPU:
        torch.cuda.set_per_process_memory_fraction(size / torch.cuda.get_device_properties(0).total_memory)


def watch(call):
    """A call's result (None if memory ran out), its events, and the number of the request at each address."""
    if not GPU:
        return call(), [], {}
    torch.cuda.memory._record_memory_history(context=None, max_entries=20_000)
    try:
        try:
            result = call()
        except torch.OutOfMemoryError:
            result = None
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
    finally:
        torch.cuda.memory._record_memory_history(None)  # this also clears the history
    events, numbers, count = [], {}, 0
    for event in trace:
        if event["action"] == "alloc":
            numbers[event["addr"]] = count = count + 1
            events.append(event["size"])
        elif event["action"] == "free_requested" and event["addr"] in numbers:
            events.append(-numbers.pop(event["addr"]))
        elif event["action"] == "oom":
            events.append([event["size"]])
    return result, events, numbers


def describe(value):
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape), "stride": value.stride(), "dtype": str(value.dtype)[6:]}
    return value if isinstance(value, (int, float, type(None))) else str(value)


class Log(TorchDispatchMode):
    """Names every operator that takes memory, and describes in full those under study."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, events, numbers = watch(lambda: [op(*args, **kwargs or {})])
        if result is None:
            raise MemoryError(events)
        call = {"op": str(op)[5:], "events": events}
        if any(word in str(op) for word in ("cudnn", "batch_norm", "_thnn")):
            outputs = [each for each in tree_leaves(result) if torch.is_tensor(each)][:6]
            brief = "cudnn_rnn" in str(op)  # its weights and sizes follow from the case
            call["args"] = tree_map(
                describe, [None if brief and type(each) is list else each for each in args]
            )
            call["outputs"] = [
                {**describe(each), "request": numbers.get(each.untyped_storage().data_ptr())}
                for each in outputs
            ]
        if events or "args" in call:
            self.calls.append(call)
        return result[0]


def operand(shape, dtype, channels_last=False, odd=False):
    """A view of the one buffer that all inputs share. An odd one has its last axes swapped, or a gap."""
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    if odd:
        order[-2:] = order[:-3:-1]
    flat = BUFFER.view(dtype)[: math.prod(shape)]
    return flat.view([shape[axis] for axis in order]).permute(
        [order.index(axis) for axis in range(len(shape))]
    )


def convolution(case, squeezed=False):
    dtype, last, (inputs, outputs) = getattr(torch, case["dtype"]), case["channels_last"], case["channels"]
    pair = (inputs, outputs) if case["transposed"] else (outputs, inputs)
    x = operand([case["batch"], inputs, *case["size"]], dtype, last, case["odd"] == "input")
    weight = operand(
        [pair[0], pair[1] // case["groups"], *case["kernel"]], dtype, last != (case["odd"] == "weight")
    )
    grad = operand(
        [case["batch"], outputs, *cudnn_cases.output_size(case)], dtype, last, case["odd"] == "gradient"
    )
    bias = operand([outputs], dtype) if case["bias"] else None
    rest = (
        case["stride"],
        case["padding"],
        case["dilation"],
        case["transposed"],
        [0] * len(case["size"]),
        case["groups"],
    )

    def backward(*mask):
        return aten.convolution_backward(grad, x, weight, [outputs], *rest, mask)

    calls = {
        "forward": (grad, lambda: [aten.convolution(x, weight, bias, *rest)]),
        "data": (x, lambda: backward(True, False, False)),
        "weight": (weight, lambda: backward(False, True, False)),
        "backward": (None, lambda: backward(True, True, case["bias"])),
    }
    if not case["whole"]:
        del calls["backward"]
    row = {"backend": torch._C._select_conv_backend(x, weight, bias, *rest, None).name}
    for name, (like, call) in calls.items():
        result, row[name], _ = watch(call)
        if name in ("forward", "backward"):
            row[f"{name}_strides"] = [each if each is None else each.stride() for each in result or ()]
        del result
        if (
            GPU
            and squeezed
            and like is not None
            and max(n for n in [0, *row[name][1:]] if type(n) is int) > 2**25
        ):
            torch.cuda.empty_cache()
            allow(torch.cuda.memory_reserved() + like.nbytes + 24 * 2**20)
            row[f"{name}_squeezed"] = watch(call)[1]
            allow(ALLOWANCE)
    return row


def batch_norm(case):
    dtype, shape, training = getattr(torch, case["dtype"]), case["shape"], case["training"]
    kept = dtype if case["low_weights"] or dtype == torch.float64 else torch.float32
    x = operand(shape, dtype, case["channels_last"], case["odd"] == "input").requires_grad_()
    grad = operand(shape, dtype, case["channels_last"], case["odd"] == "gradient")
    mean, var, weight, bias = (torch.ones(shape[1], dtype=kept, device=DEVICE) for _ in range(4))
    weight, bias = (weight.requires_grad_(), bias.requires_grad_()) if case["affine"] else (None, None)
    counts = torch.full([2], 8, dtype=kept, device=DEVICE)
    with Log() as log:
        if case["kind"] == "sync":
            with torch.no_grad():
                local = [torch.stack([each, each]) for each in torch.batch_norm_stats(x, 1e-5)]
                stats = torch.batch_norm_gather_stats_with_counts(x, *local, mean, var, 0.1, 1e-5, counts)
                torch.batch_norm_elemt(x, weight, bias, *stats, 1e-5)
                sums = torch.batch_norm_backward_reduce(
                    grad, x, *stats, weight, True, case["affine"], case["affine"]
                )
                wide = weight if weight is None else weight.to(stats[0].dtype)
                torch.batch_norm_backward_elemt(grad, x, *stats, wide, *sums[:2], counts.int())
        elif case["kind"] == "instance":
            torch.nn.functional.instance_norm(x, None, None, weight, bias).backward(grad)
        else:
            y = torch.nn.functional.batch_norm(x, mean, var, weight, bias, training)
            torch.autograd.grad(y, [x, weight, bias] if case["affine"] else [x], grad)
    return {"calls": log.calls}


def recurrent(case):
    autocast, steps, batch = case["dtype"] == "autocast", case["steps"], case["batch"]
    dtype = torch.float32 if autocast else getattr(torch, case["dtype"])
    kind, _, activation = case["cell"].partition("_")
    options = {"bias": case["bias"], "device": DEVICE, "dtype": dtype}
    options |= {"nonlinearity": activation.lower()} if activation else {}
    if case["single"]:
        layer = getattr(torch.nn, kind + "Cell")(case["inputs"], case["hidden"], **options)
        x = operand([batch, case["inputs"]], dtype)
    else:
        options |= {key: case[key] for key in ("bidirectional", "batch_first")}
        options |= {"proj_size": case["projection"]} if case["projection"] else {}
        options |= {"num_layers": case["layers"], "dropout": case["dropout"] * (case["layers"] > 1)}
        layer = getattr(torch.nn, kind)(case["inputs"], case["hidden"], **options).train(case["training"])
        x = operand([*((batch, steps) if case["batch_first"] else (steps, batch)), case["inputs"]], dtype)
    leaf = x.requires_grad_()
    if case["packed"] and not case["single"]:
        lengths = [steps - steps * index // (2 * batch) for index in range(batch)]
        x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, case["batch_first"])
        leaf = x.data
    with Log() as log, torch.set_grad_enabled(case["training"]):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast and GPU):
            y = tree_leaves(layer(x))[0]
        if case["training"]:
            torch.autograd.grad(y, [leaf, *layer.parameters()], operand(y.shape, y.dtype))
    return {"calls": log.calls[:60]}


PHASES = {
    "convolution": (cudnn_cases.convolution, convolution),
    "squeezed": (cudnn_cases.convolution, lambda case: convolution(case, squeezed=True)),
    "tuned": (cudnn_cases.convolution, convolution),
    "batch_norm": (cudnn_cases.batch_norm, batch_norm),
    "recurrent": (cudnn_cases.recurrent, recurrent),
}


def measure(phase, case):
    flags = {"enabled": case["cudnn"], "benchmark": phase == "tuned", "allow_tf32": case.get("tf32", True)}
    for name, value in {**flags, "deterministic": case.get("deterministic", False)}.items():
        setattr(torch.backends.cudnn, name, value)
    start = time.time()
    try:
        row = PHASES[phase][1](case)
    except Exception as error:
        row = {"error": repr(error)[:200]}
        allow(ALLOWANCE)
        if GPU:
            torch.cuda.synchronize()  # raises if the context is lost
    return {"phase": phase, "case": case, **row, "ms": round(1000 * (time.time() - start))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("phases", nargs="+", metavar="PHASE:SECONDS:CASES")
    parser.add_argument("--layers", type=Path, help="from harvest_convolutions.py")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    models = [json.loads(line) for line in options.layers.read_text().splitlines()] if options.layers else []
    draws = random.Random(options.seed)
    allow(ALLOWANCE)
    BUFFER = torch.zeros(cudnn_cases.LARGEST, dtype=torch.uint8, device=DEVICE)
    with options.out.open("a") as out, contextlib.suppress(KeyboardInterrupt):
        for phase, seconds, cases in (each.split(":") for each in options.phases):
            end = time.time() + float(seconds)
            for _ in range(int(cases)):
                if time.time() > end:
                    break
                row = measure(phase, PHASES[phase][0](draws, models))
                print(json.dumps(row, separators=(",", ":")), file=out, flush=True)

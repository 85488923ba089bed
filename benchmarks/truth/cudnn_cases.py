"""Random cases for sweep_cudnn.py: convolutions, batch norms and recurrent layers, as plain data."""

import math

BATCHES = [
    1,
    2,
    2,
    4,
    4,
    8,
    8,
    12,
    16,
    16,
    24,
    32,
    32,
    32,
    48,
    64,
    64,
    64,
    96,
    100,
    128,
    128,
    128,
    192,
    256,
    256,
    512,
]
WIDTHS = [
    16,
    32,
    32,
    48,
    64,
    64,
    64,
    80,
    96,
    128,
    128,
    128,
    160,
    192,
    256,
    256,
    256,
    320,
    384,
    512,
    512,
    640,
    768,
    1024,
]
SIDES = {
    1: [50, 64, 100, 128, 200, 256, 400, 500, 512, 1000, 1024, 1500, 2048, 3000, 4096, 8000, 16000, 48000],
    2: [
        4,
        7,
        8,
        14,
        16,
        16,
        20,
        28,
        32,
        32,
        40,
        56,
        64,
        64,
        80,
        96,
        100,
        112,
        128,
        128,
        160,
        224,
        256,
        256,
        384,
        512,
    ],
    3: [4, 6, 8, 12, 16, 16, 20, 24, 32, 32, 40, 48, 64, 64, 80, 96, 128],
}
LARGEST = 1100 * 2**20  # bytes of one operand
BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "float64": 8}
_networks = []  # drawn so far


def width(random):
    return (
        random.choice(WIDTHS)
        if random.random() < 0.88
        else random.choice([1, 2, 3, 4, random.randint(5, 300)])
    )


def invented_layer(random):
    """A layer such as U-Nets, GANs, diffusion models and audio models have."""
    dims = random.choice([1, 1, 2, 2, 2, 2, 2, 3, 3])
    transposed = random.random() < 0.18
    inputs = width(random)
    outputs = random.choice([inputs, inputs, inputs * 2, max(1, inputs // 2), width(random), width(random)])
    if random.random() < 0.08:
        inputs = random.choice([1, 3, 3, 4])
    kernel = random.choice(
        {1: [1, 2, 3, 3, 3, 5, 7, 9, 10, 15, 31], 2: [1, 1, 3, 3, 3, 3, 3, 3, 4, 5, 7]}.get(dims, [1, 3, 3])
    )
    stride = 2 if kernel in (2, 4) else 5 if kernel == 10 else random.choice([1, 1, 1, 1, 2])
    if transposed:
        kernel, stride = random.choice(
            [(2, 2), (2, 2), (4, 2), (4, 2), (3, 2), (3, 1), (16, 8) if dims == 1 else (4, 1)]
        )
    dilation = random.choice([2, 4, 8]) if kernel == 3 and stride == 1 and random.random() < 0.12 else 1
    groups = 1
    if random.random() < 0.1:
        groups = random.choice([inputs, inputs, math.gcd(inputs, random.choice([2, 4, 16, 32]))])
        outputs = inputs
    size = [random.choice(SIDES[dims])] * dims
    if random.random() < 0.2:
        size[0] = random.choice(SIDES[dims])
    return {
        "channels": [inputs, outputs],
        "size": size,
        "kernel": [kernel] * dims,
        "stride": [stride] * dims,
        "padding": [dilation * (kernel - 1) // 2 if random.random() < 0.9 else 0] * dims,
        "dilation": [dilation] * dims,
        "groups": groups,
        "transposed": transposed,
    }


def output_size(case):
    sides = zip(*(case[key] for key in ("size", "kernel", "stride", "padding", "dilation")), strict=True)
    if case["transposed"]:
        return [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in sides]
    return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sides]


def convolution(random, models):
    while True:
        if models and random.random() < 0.55:
            model = random.choice(models)
            case = {**random.choice(model["layers"]), "transposed": False, "model": model["model"]}
            scale = random.choice([1, 1, 1, 1, 1, 0.15, 0.3, 0.57, 0.72, 1.14, 1.34, 1.72, 2.29, 2.86])
            case["size"] = [side if side == 1 else math.ceil(side * scale) for side in case["size"]]
        else:
            case = invented_layer(random)
        case["batch"] = random.choice(BATCHES)
        case["dtype"] = random.choices(list(BYTES), [45, 30, 24, 0.5])[0]
        case["channels_last"] = len(case["size"]) > 1 and random.random() < 0.22
        case["bias"] = random.random() < 0.3
        case["tf32"] = case["dtype"] != "float32" or random.random() < 0.88
        case["cudnn"] = random.random() < 0.99
        case["deterministic"] = random.random() < 0.05
        case["odd"] = random.choice(["input", "gradient", "weight"]) if random.random() < 0.03 else None
        case["whole"] = bool(case["odd"]) or random.random() < 0.15  # all three gradients in one call, too
        inputs, outputs = case["channels"]
        produced = output_size(case)
        elements = case["batch"] * max(inputs * math.prod(case["size"]), outputs * math.prod(produced))
        work = case["batch"] * math.prod([*produced, *case["kernel"], inputs, outputs]) / case["groups"]
        fast = case["cudnn"] and case["tf32"] and case["dtype"] != "float64"
        if (
            min(produced) > 0
            and elements * BYTES[case["dtype"]] <= LARGEST
            and work < (6e11 if fast else 6e10)
        ):
            return case


def batch_norm(random, models):
    while True:
        dims = random.choice([0, 1, 2, 2, 2, 2, 3])
        shape = [random.choice(BATCHES), width(random), *[random.choice(SIDES[dims or 1])] * dims]
        if random.random() < 0.03:
            shape = [random.choice([70000, 900000]), 32] if dims < 2 else [*shape[:2], *[1] * dims]
        if math.prod(shape) < 2**27 and math.prod(shape) > shape[1]:
            break
    return {
        "shape": shape,
        "dtype": random.choices(list(BYTES), [35, 35, 28, 2])[0],
        "low_weights": random.random() < 0.12,
        "channels_last": dims > 0 and random.random() < 0.45,
        "affine": random.random() < 0.9,
        "training": random.random() < 0.85,
        "cudnn": random.random() < 0.95,
        "kind": random.choices(["batch", "instance", "sync"], [80, 8 * (dims > 0), 12])[0],
        "odd": random.choice(["input", "gradient"]) if random.random() < 0.12 else None,
    }


def recurrent(random, models):
    while True:
        cell = random.choice(["LSTM"] * 5 + ["GRU"] * 4 + ["RNN_TANH", "RNN_RELU"])
        hidden = random.choice([*WIDTHS, 50, 100, 200, 300, 650, 1500, random.randint(8, 700)])
        case = {
            "cell": cell,
            "inputs": random.choice([*WIDTHS, 1, 10, 40, 100, 200, 300, random.randint(2, 700)]),
            "hidden": hidden,
            "projection": hidden // random.choice([2, 4]) if cell == "LSTM" and random.random() < 0.12 else 0,
            "layers": random.choice([1, 1, 1, 2, 2, 2, 3, 4, 5]),
            "bidirectional": random.random() < 0.45,
            "batch_first": random.random() < 0.5,
            "bias": random.random() < 0.95,
            "dropout": random.choice([0, 0, 0.2]),
            "steps": random.choice([1, 2, 5, 10, 15, 20, 32, 35, 50, 64, 100, 128, 200, 256, 400]),
            "batch": random.choice([*BATCHES, 20, 1000, 1920, random.randint(1, 200)]),
            "dtype": random.choices([*BYTES, "autocast"], [62, 10, 7, 2, 19])[0],
            "packed": random.random() < 0.2,
            "training": random.random() < 0.88,
            "tf32": random.random() < 0.93,
            "cudnn": random.random() < 0.98,
            "single": random.random() < 0.02,
        }
        if _networks and random.random() < 0.65:  # pairs that differ in one option show what that one costs
            changed = random.choice([*case, "steps", "batch", "hidden", "inputs", "layers", "dtype"])
            case = {**_networks[-1], changed: case[changed]}
            if case == _networks[-1] or case["projection"] > (case["hidden"] - 1) * (case["cell"] == "LSTM"):
                continue
        if not case["cudnn"] or case["single"]:
            case["steps"] = 2
        size = case["steps"] * case["batch"] * max(hidden, case["inputs"])
        if size * (case["layers"] + 1) * (1 + case["bidirectional"]) < 6e7:
            _networks.append(case)
            return case

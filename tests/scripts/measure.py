"""`python -m scripts.measure MODULE OPTIONS` trains, then prints a digest of the results, and the peak."""

import hashlib
import importlib
import json
import sys
from pathlib import Path

import torch
import torch._dynamo  # optimizers load it later; it belongs in the baseline


def status(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def digest(script, options):
    torch.manual_seed(0)
    hashed = hashlib.sha256()
    for tensor in (*script.train(**options), torch.get_rng_state()):
        hashed.update(tensor.detach().reshape(-1).view(torch.uint8).numpy())
    return hashed.hexdigest()


if __name__ == "__main__":
    script = importlib.import_module(sys.argv[1])
    baseline = status("VmRSS")
    learnt = digest(script, json.loads(sys.argv[2]))
    print(json.dumps({"digest": learnt, "peak": status("VmHWM") - baseline}))

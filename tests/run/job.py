"""A small training job that ends by printing a digest of all it learnt, and the memory it took."""

import argparse
import hashlib
import json
import os
import threading
from pathlib import Path

import pynvml
import torch
import torch._dynamo  # optimizers load it later; it belongs in the baseline
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--update", choices=["step", "closure", "by-hand"], default="step")
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--head", type=int, default=16)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--last-batch", type=int, default=1, help="as a multiple of the others")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.deterministic = True
batch = 16 if device == "cpu" else 256


def status(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def sample_card(uuid):
    """Where the driver does not say which process holds what, the card must be otherwise idle."""
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    while not trained.wait(0.002):
        listed = {each.pid: each.usedGpuMemory for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card)}
        on_card.append(listed.get(os.getpid()) or pynvml.nvmlDeviceGetMemoryInfo(card).used)


on_card, trained = [], threading.Event()
baseline = status("VmRSS")
torch.manual_seed(0)
layers = [nn.Conv2d(3, 32, 1)]
for _ in range(10):
    layers += [nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.BatchNorm2d(32), nn.SiLU(), nn.Dropout(0.1)]
layers += [nn.AvgPool2d(8), nn.Flatten(), nn.Linear(2048, args.head)]
model = nn.Sequential(*layers).to(device)
if device == "cuda":
    threading.Thread(target=sample_card, args=[torch.cuda.get_device_properties(0).uuid], daemon=True).start()
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(int(os.environ["RANK"]))
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters()) if args.update != "by-hand" else None
data = TensorDataset(torch.randn(3 * batch, 3, 64, 64), torch.randint(16, (3 * batch,)))

for step, (images, labels) in enumerate(DataLoader(data, batch, shuffle=True, num_workers=args.workers)):
    times = args.last_batch if step == 2 else 1
    images, labels = images.repeat(times, 1, 1, 1).to(device), labels.repeat(times).to(device)

    def passes(images=images, labels=labels):
        model.zero_grad()
        for _ in range(args.accumulate):
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
        return loss

    if args.update == "closure":
        loss = optimizer.step(passes)
    elif args.update == "step":
        loss = passes()
        optimizer.step()
    else:
        loss = passes()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad
    if os.environ.get("RANK", "0") == "0":
        print(f"updated, loss {loss.item().hex()}", flush=True)

digest = hashlib.sha256(torch.get_rng_state().numpy())
for tensor in model.state_dict().values():
    digest.update(tensor.cpu().numpy())
trained.set()
peak = max(on_card) if device == "cuda" else status("VmHWM") - baseline
if os.environ.get("RANK", "0") == "0":
    print(json.dumps({"digest": digest.hexdigest(), "peak": peak}))
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()

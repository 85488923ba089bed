import os
from datetime import timedelta

import faults
import torch
import torch.distributed as dist
from data import Samples
from faults import has
from torch import nn
from torch.utils.data import DataLoader


def train():
    if has("late"):
        faults.strike(5)
    if has("other-port"):
        os.environ["MASTER_PORT"] = os.environ["SPARE_PORT"]
    backend = os.environ.get("BACKEND", "gloo")
    device = "cuda" if backend == "nccl" else "cpu"
    if device == "cuda":
        torch.cuda.set_device(faults.RANK)
    dist.init_process_group(backend, timeout=timedelta(seconds=int(os.environ.get("TIMEOUT", 1800))))
    layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = DataLoader(Samples(), batch_size=4, num_workers=int(os.environ.get("WORKERS", 0)))
    for step, (x, y) in enumerate(loader):
        x, y = x.to(device), y.to(device)
        faults.strike(step)
        if has("bad-shape", step):
            x = x[:, :5]
        loss = nn.functional.cross_entropy(model(x), y)  # bad-shape bad-label
        optimizer.zero_grad()
        if has("skips-backward", step):
            continue
        loss.backward()
        optimizer.step()
        if not has("skips-a-collective", step):
            dist.all_reduce(loss.detach())  # skips-a-collective
        if step == 5 and faults.FAULT == "extra-barrier" and dist.get_rank() == faults.CULPRIT:
            dist.barrier()
    if not os.environ.get("NO_BARRIER"):
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    train()

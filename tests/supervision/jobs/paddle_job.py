import os

import faults
import paddle
import paddle.distributed as dist
from data import Samples
from faults import has
from paddle import nn


class Dataset(Samples, paddle.io.Dataset):
    pass


def train():
    if has("late"):
        faults.strike(5)
    dist.init_parallel_env()
    model = paddle.DataParallel(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)))
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    loader = paddle.io.DataLoader(Dataset(), batch_size=4, num_workers=int(os.environ.get("WORKERS", 0)))
    for step, (x, y) in enumerate(loader):
        faults.strike(step)
        if has("bad-shape", step):
            x = x[:, :5]
        loss = nn.functional.cross_entropy(model(x), y)  # bad-shape bad-label
        optimizer.clear_grad()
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


if __name__ == "__main__":
    train()

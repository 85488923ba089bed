"""One rank of a data-parallel job, whose BatchNorm shares its statistics with the other ranks."""

import atexit
import os
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard


class MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        total = tensor.clone()
        distributed.all_reduce(total)
        return total / distributed.get_world_size()

    @staticmethod
    def backward(context, gradient):
        return MeanOverRanks.forward(context, gradient)


class SharedBatchNorm(nn.BatchNorm2d):
    """PyTorch's SyncBatchNorm refuses the CPU."""

    def forward(self, images):
        moments = torch.stack([images.mean((0, 2, 3)), images.square().mean((0, 2, 3))])
        mean, square = MeanOverRanks.apply(moments)
        variance = square - mean.square()
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach(), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        return images * scale[:, None, None] + (self.bias - mean * scale)[:, None, None]


def _fully_sharded(model):
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


WRAPPERS = {
    "ddp": nn.parallel.DistributedDataParallel,
    "fsdp": lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    "fully_shard": _fully_sharded,
}


def _exit_at_once(_model):
    """Tearing gloo down joins threads that may want the GIL, so neither it nor its model is ever freed."""
    sys.stdout.flush()
    os._exit(0)


def train(store, wrapper, side):
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    blocks = [
        nn.Sequential(nn.Conv2d(16, 16, 1), SharedBatchNorm(16), nn.SiLU(), nn.Dropout(0.1)) for _ in range(8)
    ]
    model = WRAPPERS[wrapper](nn.Sequential(*blocks))
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(rank)
    losses = []
    for _ in range(3):
        loss = model(torch.randn(16, 16, side, side)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    weights = [each.to_local() if hasattr(each, "to_local") else each for each in model.parameters()]
    distributed.barrier()
    atexit.register(_exit_at_once, model)
    return [*losses, *weights, *model.buffers()]

"""One rank of a language model under DDP or either FSDP, as torchrun starts it."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

parser = argparse.ArgumentParser()
parser.add_argument("--strategy", choices=["ddp", "fsdp1", "fsdp2"], default="ddp")
parser.add_argument("--width", type=int, default=1024)
parser.add_argument("--layers", type=int, default=8)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--bf16", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
VOCABULARY = 16_384


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


dist.init_process_group("nccl")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
torch.manual_seed(0)
blocks = [Block(args.width) for _ in range(args.layers)]
model = nn.Sequential(nn.Embedding(VOCABULARY, args.width), *blocks, nn.Linear(args.width, VOCABULARY))
dtype = torch.bfloat16 if args.bf16 else None
if args.strategy == "ddp":
    model = nn.parallel.DistributedDataParallel(model.to(device), device_ids=[device.index])
elif args.strategy == "fsdp1":
    model = fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=ModuleWrapPolicy({Block}),
        mixed_precision=fsdp.MixedPrecision(param_dtype=dtype),
        device_id=device,
    )
else:
    for module in [*blocks, model]:
        fsdp.fully_shard(module, mp_policy=fsdp.MixedPrecisionPolicy(param_dtype=dtype))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for step in range(args.steps):
    tokens = torch.randint(VOCABULARY, (args.batch_size, args.length)).to(device)
    with torch.autocast("cuda", dtype=torch.bfloat16, enabled=args.bf16 and args.strategy == "ddp"):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    total = loss.detach()
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"step {step} loss {total.item() / dist.get_world_size():.6f}")
dist.destroy_process_group()

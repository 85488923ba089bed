"""Momentum contrast: a second encoder that follows the first, and a queue of past keys."""

import argparse
import copy

import timm
import torch
from torch.nn import functional as F

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="resnet18")
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--size", type=int, default=128)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
student = timm.create_model(args.model, num_classes=128).to(device)
teacher = copy.deepcopy(student).requires_grad_(False)
optimizer = torch.optim.SGD(student.parameters(), lr=0.03, momentum=0.9)
queue = F.normalize(torch.randn(65536, 128, device=device))

for step in range(args.steps):
    first, second = torch.rand(2, args.batch_size, 3, args.size, args.size).to(device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        queries = F.normalize(student(first))
        with torch.no_grad():
            for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
                slow.data = slow.data * 0.999 + fast.data * 0.001
            keys = F.normalize(teacher(second))
        scores = torch.cat([torch.einsum("nc,nc->n", queries, keys)[:, None], queries @ queue.T], dim=1)
        loss = F.cross_entropy(scores / 0.07, torch.zeros(len(scores), dtype=torch.long, device=device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    queue = torch.cat([keys, queue[: -len(keys)]])
    print(f"step {step} loss {loss.item():.6f}")

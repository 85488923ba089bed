"""A click model that is nearly all embedding tables, with dense or sparse gradients."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16384)
parser.add_argument("--tables", type=int, default=12)
parser.add_argument("--rows", type=int, default=300_000)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--sparse", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(args.rows, args.width, mode="sum", sparse=args.sparse) for _ in range(args.tables)
        )
        self.bottom = nn.Sequential(nn.Linear(13, 512), nn.ReLU(), nn.Linear(512, args.width))
        self.register_buffer("pairs", torch.triu_indices(args.tables + 1, args.tables + 1, 1))
        self.top = nn.Sequential(nn.Linear(self.pairs.shape[1], 1024), nn.ReLU(), nn.Linear(1024, 1))

    def forward(self, numbers, items):
        bags = [table(rows) for table, rows in zip(self.tables, items, strict=True)]
        features = torch.stack([self.bottom(numbers), *bags], dim=1)
        return self.top((features @ features.mT)[:, self.pairs[0], self.pairs[1]]).squeeze(1)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Clicks().to(device)
optimizers = [
    (torch.optim.SparseAdam if args.sparse else torch.optim.Adagrad)(model.tables.parameters()),
    torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()]),
]

for step in range(args.steps):
    numbers = torch.rand(args.batch_size, 13).to(device)
    items = torch.randint(args.rows, (args.tables, args.batch_size, 8)).to(device)
    loss = nn.functional.binary_cross_entropy_with_logits(model(numbers, items), numbers[:, 0].round())
    model.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")

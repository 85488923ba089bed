"""Node classification on one whole graph, passing messages with index_add."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int, default=100_000)
parser.add_argument("--edges", type=int, default=800_000)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=3)
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.score, self.norm = nn.Linear(width, width), nn.Linear(width, 2), nn.LayerNorm(width)

    def forward(self, x, source, target):
        values, scores = self.linear(x), self.score(x)
        weights = nn.functional.leaky_relu(scores[source, 0] + scores[target, 1]).exp()
        totals = x.new_zeros(len(x)).scatter_add(0, target, weights)
        messages = values[source] * (weights / totals[target])[:, None]
        return self.norm(x + torch.zeros_like(x).index_add_(0, target, messages).relu())


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = nn.ModuleList(Attention(args.width) for _ in range(args.layers)).to(device)
head = nn.Linear(args.width, 40).to(device)
optimizer = torch.optim.Adam([*layers.parameters(), *head.parameters()])
features = torch.randn(args.nodes, args.width).to(device)
edges = torch.randint(args.nodes, (2, args.edges)).to(device)
labels = torch.randint(40, (args.nodes,)).to(device)
known = (torch.rand(args.nodes) < 0.6).to(device)

for step in range(args.steps):
    x = features
    for layer in layers:
        x = layer(x, *edges)
    loss = nn.functional.cross_entropy(head(x)[known], labels[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")

"""A GRU cell unrolled in Python: thousands of tiny operators, the worst case for a per-operator overhead."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--length", type=int, default=200)
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.GRUCell(128, 128).to(device)
optimizer = torch.optim.Adam(model.parameters())

for step in range(args.steps):
    state = torch.zeros(128, 128, device=device)
    for inputs in torch.randn(args.length, 128, 128, device=device):
        state = model(inputs, state)
    loss = state.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")

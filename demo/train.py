"""An ordinary training script, which knows nothing of trainmend: tell which way noisy stripes run."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--steps", type=int, default=6)
args = parser.parse_args()
SIZE, WIDTH = 64, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH),
            nn.BatchNorm2d(WIDTH),
            nn.SiLU(),
            nn.Dropout2d(0.1),
            nn.Conv2d(WIDTH, WIDTH, 1),
            nn.BatchNorm2d(WIDTH),
            nn.SiLU(),
        )

    def forward(self, x):
        return x + self.layers(x)


def stripes(count):
    labels = torch.randint(2, (count,))
    waves = torch.sin(torch.arange(SIZE) + 6 * torch.rand(count, 1, 1, 1)).expand(count, 1, SIZE, SIZE)
    images = torch.where(labels.view(-1, 1, 1, 1) == 1, waves, waves.mT)
    return images + torch.randn(images.shape), labels


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, WIDTH, 5, padding=2),
    *(Block() for _ in range(10)),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(WIDTH, 2),
)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

for step in range(args.steps):
    images, labels = stripes(args.batch_size)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    print(f"step {step}  batch {args.batch_size}  loss {loss.item():.4f}", flush=True)

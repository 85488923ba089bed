"""Training loops written by hand, for models that cannot be cut into blocks."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Dense(nn.Module):
    """Each layer reads all that came before it."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.Conv2d(width, 4, 3, padding=1))
            for width in range(3, 43, 4)
        )

    def forward(self, images):
        features = [images]
        for layer in self.layers:
            features.append(functional.dropout(layer(torch.cat(features, 1)), 0.1))
        return torch.cat(features, 1).square().mean()


class Monolith(nn.Module):
    """No submodules, one shared kernel, and a forward that must not run twice."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Parameter(torch.randn(8, 3, 1, 1))
        self.kernel = nn.Parameter(torch.randn(8, 8, 3, 3) / 9)
        self.register_buffer("average", torch.zeros(8, 1, 1))
        self.register_buffer("calls", torch.zeros(()))
        self.random = np.random.default_rng(0)
        self.noise = np.empty((8, 1, 1), np.float32)

    def forward(self, images):
        hidden = first = functional.conv2d(images, self.stem)
        for _ in range(16):
            if self.random.random() < 0.2:
                continue
            self.calls += 1
            self.random.random(out=self.noise, dtype=np.float32)
            hidden = functional.conv2d(hidden - self.average, self.kernel, padding=1)
            hidden = (hidden + torch.from_numpy(self.noise)).tanh()
            hidden = hidden.roll(int(self.random.integers(4)), -1) + 0.1 * torch.randn_like(hidden)
            self.average.lerp_(hidden.detach().mean((0, 2, 3))[:, None, None], 0.1)
        return (hidden * first).square().mean()


def train(model, side=8):
    model = {"dense": Dense, "monolith": Monolith}[model]()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    for _ in range(3):
        loss = model(torch.randn(8, 3, side, side))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return [*losses, *model.state_dict().values()]

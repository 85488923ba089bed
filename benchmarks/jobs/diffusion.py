"""A denoising U-Net with group norm and attention."""

import argparse
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
        )
        self.time = nn.Linear(256, outputs)
        self.second = nn.Sequential(
            nn.GroupNorm(32, outputs), nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(outputs, outputs, 3, padding=1)
        )
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.qkv = nn.Linear(outputs, 3 * outputs) if outputs > args.width else None

    def forward(self, x, time):
        x = self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])
        if self.qkv is None:
            return x
        q, k, v = self.qkv(x.flatten(2).mT).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        return x + F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)


class UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.time = nn.Embedding(1000, 256)
        self.stem, self.head = nn.Conv2d(3, widths[0], 3, padding=1), nn.Conv2d(widths[0], 3, 3, padding=1)
        self.down = nn.ModuleList(Block(a, b) for a, b in pairwise([widths[0], *widths]))
        self.middle = Block(widths[-1], widths[-1])
        self.up = nn.ModuleList(Block(a + b, b) for a, b in pairwise([widths[-1], *reversed(widths)]))

    def forward(self, x, times):
        x, time, skips = self.stem(x), self.time(times), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], dim=1), time)
        return self.head(x)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = UNet([args.width, args.width * 2, args.width * 4]).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
signal = (1 - torch.linspace(1e-4, 0.02, 1000, device=device)).cumprod(0)

for step in range(args.steps):
    images = torch.rand(args.batch_size, 3, args.size, args.size).to(device)
    times = torch.randint(1000, (args.batch_size,), device=device)
    noise, share = torch.randn_like(images), signal[times].view(-1, 1, 1, 1)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        loss = F.mse_loss(model(share.sqrt() * images + (1 - share).sqrt() * noise, times), noise)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.6f}")

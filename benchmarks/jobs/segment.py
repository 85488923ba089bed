"""A 2-D or 3-D U-Net with long skip connections and a loss over a boolean mask."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--size", type=int, default=512)
parser.add_argument("--dims", type=int, choices=[2, 3], default=2)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
Conv, Norm, Pool, Up = (
    getattr(nn, f"{name}{args.dims}d") for name in ("Conv", "BatchNorm", "MaxPool", "ConvTranspose")
)


def double_conv(inputs, outputs):
    return nn.Sequential(
        Conv(inputs, outputs, 3, padding=1, bias=False),
        Norm(outputs),
        nn.ReLU(inplace=True),
        Conv(outputs, outputs, 3, padding=1, bias=False),
        Norm(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 512)):
        super().__init__()
        self.down = nn.ModuleList(double_conv(a, b) for a, b in zip((1, *widths), widths, strict=False))
        self.pool = Pool(2)
        self.up = nn.ModuleList(Up(w * 2, w, 2, stride=2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(double_conv(w * 2, w) for w in widths[-2::-1])
        self.head = Conv(widths[0], 4, 1)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = UNet().to(device)
optimizer = torch.optim.Adam(model.parameters())
shape = (args.size,) * args.dims

for step in range(args.steps):
    images = torch.rand(args.batch_size, 1, *shape, device=device)
    labels = torch.randint(4, (args.batch_size, *shape), device=device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        losses = nn.functional.cross_entropy(model(images), labels, reduction="none")
        loss = losses[labels > 0].mean()
    if not torch.isfinite(loss):
        raise SystemExit("the loss is not finite")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")

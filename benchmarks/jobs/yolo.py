"""A one-stage detector whose loss picks grid cells by masks, with an average of the weights kept by hand."""

import argparse
import copy

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import complete_box_iou_loss

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--size", type=int, default=640)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
CLASSES = 80


def conv(inputs, outputs, kernel=1, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(inplace=True),
    )


class Stage(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.down = conv(inputs, inputs * 2, 3, 2)
        self.inner = nn.Sequential(conv(inputs, inputs), conv(inputs, inputs, 3))
        self.merge = conv(inputs * 3, inputs * 2)

    def forward(self, x):
        left, right = self.down(x).chunk(2, dim=1)
        return self.merge(torch.cat([left, right, right + self.inner(right)], dim=1))


class Detector(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Sequential(conv(3, width, 5, 2), Stage(width))
        self.stages = nn.ModuleList(Stage(width * n) for n in (2, 4, 8))
        self.necks = nn.ModuleList(conv(width * n * 3, width * n, 3) for n in (4, 8))
        self.heads = nn.ModuleList(nn.Conv2d(width * n, 3 * (5 + CLASSES), 1) for n in (4, 8, 16))

    def forward(self, x):
        x = self.stem(x)
        levels = [x := stage(x) for stage in self.stages]
        for i in (1, 0):
            levels[i] = self.necks[i](torch.cat([levels[i], F.interpolate(levels[i + 1], scale_factor=2)], 1))
        grids = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        return [grid.unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2).contiguous() for grid in grids]


def corners(centre, extent):
    return torch.cat([centre - extent / 2, centre + extent / 2], dim=1)


def grid_loss(grid, targets):
    """A row of `targets` is: image, class, and the box's centre and extent as shares of the image."""
    anchors = torch.tensor([[1.5, 2.0], [3.0, 3.0], [5.0, 4.0]], device=grid.device)
    boxes = targets[:, 2:] * grid.shape[2]
    ratio = boxes[None, :, 2:] / anchors[:, None]
    anchor, row = (torch.max(ratio, 1 / ratio).amax(2) < 4).nonzero(as_tuple=True)
    objectness, loss = torch.zeros_like(grid[..., 4]), 0
    if len(row):
        image, label = targets[row, :2].long().T
        cell = boxes[row, :2].long()
        found = grid[image, anchor, cell[:, 1], cell[:, 0]].float()
        guess = corners(found[:, :2].sigmoid() + cell, found[:, 2:4].sigmoid() * 4 * anchors[anchor])
        miss = complete_box_iou_loss(guess, corners(boxes[row, :2], boxes[row, 2:]))
        objectness[image, anchor, cell[:, 1], cell[:, 0]] = (1 - miss.detach()).clamp(0).to(grid.dtype)
        loss = miss.mean() + F.binary_cross_entropy_with_logits(
            found[:, 5:], F.one_hot(label, CLASSES).float()
        )
    return loss + F.binary_cross_entropy_with_logits(grid[..., 4], objectness)


torch.manual_seed(0)
model = Detector(args.width).cuda()
average = copy.deepcopy(model).eval().requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.937, nesterov=True)
scaler = torch.amp.GradScaler(enabled=args.amp)

for step in range(args.steps):
    images = torch.randint(256, (args.batch_size, 3, args.size, args.size), dtype=torch.uint8)
    images = images.cuda().float() / 255
    scale = torch.tensor([args.batch_size, CLASSES, 1, 1, 0.3, 0.3])
    targets = (torch.rand(args.batch_size * 7, 6) * scale).cuda()
    with torch.autocast("cuda", enabled=args.amp):
        loss = sum(grid_loss(grid, targets) for grid in model(images))
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 10.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    for kept, new in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
        if kept.is_floating_point():
            kept.mul_(0.999).add_(0.001 * new)
    print(f"step {step} loss {loss.item():.6f}")

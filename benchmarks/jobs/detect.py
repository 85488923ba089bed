"""A torchvision detector on images of several sizes, each with its own number of objects."""

import argparse

import torch
import torchvision
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="fasterrcnn_resnet50_fpn")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--size", type=int, default=600)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
CLASSES = 21


class Scenes(Dataset):
    def __len__(self):
        return args.batch_size * args.steps

    def __getitem__(self, index):
        height, width, objects = args.size, args.size + 40 * (index % 4), 2 + index % 7
        corners = torch.rand(objects, 2) * args.size / 2
        boxes = torch.cat([corners, corners + 16 + torch.rand(objects, 2) * args.size / 3], dim=1)
        target = {"boxes": boxes, "labels": torch.randint(1, CLASSES, (objects,))}
        if "mask" in args.model:
            target["masks"] = torch.randint(2, (objects, height, width), dtype=torch.uint8)
        return torch.rand(3, height, width), target


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
sizes = {} if "ssd" in args.model else {"min_size": args.size}
model = torchvision.models.get_model(args.model, weights_backbone=None, num_classes=CLASSES, **sizes)
model.to(device).train()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=1e-4)
scaler = torch.amp.GradScaler(device, enabled=args.amp)
loader = DataLoader(Scenes(), args.batch_size, collate_fn=lambda rows: tuple(zip(*rows, strict=True)))

for step, (images, targets) in enumerate(loader):
    images = [image.to(device) for image in images]
    targets = [{key: value.to(device) for key, value in target.items()} for target in targets]
    with torch.autocast(device, enabled=args.amp):
        loss = sum(model(images, targets).values())
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(f"step {step} loss {loss.item():.6f}")

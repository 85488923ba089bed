"""A torchvision segmentation model: dilated convolutions, and scores upsampled to the image."""

import argparse

import torch
import torchvision

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="deeplabv3_resnet50")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--size", type=int, default=513)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
CLASSES = 21

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torchvision.models.get_model(args.model, weights_backbone=None, num_classes=CLASSES).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
confusion = torch.zeros(CLASSES**2, dtype=torch.int64, device=device)

for step in range(args.steps):
    images = torch.rand(args.batch_size, 3, args.size, args.size).to(device)
    labels = torch.randint(CLASSES, (args.batch_size, args.size, args.size)).to(device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        scores = model(images)["out"]
        loss = torch.nn.functional.cross_entropy(scores, labels, ignore_index=255)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    confusion += torch.bincount((labels * CLASSES + scores.argmax(1)).flatten(), minlength=CLASSES**2)
    print(f"step {step} loss {loss.item():.6f}")

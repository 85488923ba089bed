"""A torchvision video classifier on random clips."""

import argparse

import torch
import torchvision

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="r2plus1d_18")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--frames", type=int, default=16)
parser.add_argument("--size", type=int, default=112)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torchvision.models.get_model(args.model).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
scaler = torch.amp.GradScaler(device, enabled=args.amp)

for step in range(args.steps):
    clips = torch.rand(args.batch_size, 3, args.frames, args.size, args.size).to(device)
    labels = torch.randint(400, (args.batch_size,)).to(device)
    with torch.autocast(device, enabled=args.amp):
        loss = torch.nn.functional.cross_entropy(model(clips), labels)
    optimizer.zero_grad(set_to_none=False)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(f"step {step} loss {loss.item():.6f}")

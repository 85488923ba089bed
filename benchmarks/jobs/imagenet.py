"""A torchvision classifier as most tutorials train it: workers, pinning, a scaler and a validation pass."""

import argparse

import torch
import torchvision
from torch.utils.data import DataLoader, Dataset


class RandomImages(Dataset):
    def __init__(self, count, size):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.rand(3, self.size, self.size), index % 1000


def train(model, loader, optimizer, scaler):
    model.train()
    for step, (images, labels) in enumerate(loader):
        images, labels = images.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        with torch.autocast("cuda", enabled=scaler.is_enabled()):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        print(f"step {step} loss {loss.item():.6f}")


@torch.no_grad()
def validate(model, loader):
    model.eval()
    right = 0
    for images, labels in loader:
        right += (model(images.cuda()).topk(5).indices == labels.cuda()[:, None]).sum().item()
    return right / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="resnet34")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--validation-batch-size", type=int, default=128)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--cudnn-benchmark", action="store_true")
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = args.cudnn_benchmark
    model = torchvision.models.get_model(args.model).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    scaler = torch.amp.GradScaler(enabled=args.amp)
    training, validation = (
        DataLoader(RandomImages(batch * batches, args.size), batch, num_workers=2, pin_memory=True)
        for batch, batches in [(args.batch_size, args.steps), (args.validation_batch_size, 2)]
    )
    train(model, training, optimizer, scaler)
    print(f"top-5 accuracy {validate(model, validation):.4f}")


if __name__ == "__main__":
    main()

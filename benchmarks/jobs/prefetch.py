"""A timm classifier fed from a side stream, timed with events, with an averaged copy of its weights."""

import argparse

import timm
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="regnety_016")
parser.add_argument("--batch-size", type=int, default=96)
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


def prefetched():
    stream, ready = torch.cuda.Stream(), None
    for _ in range(args.steps):
        pixels = torch.randint(256, (args.batch_size, 3, args.size, args.size), dtype=torch.uint8)
        with torch.cuda.stream(stream):
            images = pixels.pin_memory().cuda(non_blocking=True).float().sub_(127).div_(64)
        if ready is not None:
            yield ready
        torch.cuda.current_stream().wait_stream(stream)
        images.record_stream(torch.cuda.current_stream())
        ready = images
    yield ready


torch.manual_seed(0)
model = timm.create_model(args.model).cuda().to(memory_format=torch.channels_last)
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

for step, images in enumerate(prefetched()):
    start.record()
    labels = torch.randint(1000, (len(images),), device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    average.update_parameters(model)
    end.record()
    end.synchronize()
    print(f"step {step} loss {loss.item():.6f} in {start.elapsed_time(end):.0f} ms")

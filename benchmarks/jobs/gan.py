"""A Wasserstein GAN: two optimizers, and a gradient penalty that differentiates the backward pass."""

import argparse
from itertools import pairwise

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--levels", type=int, default=5, help="images are 4 * 2**levels pixels wide")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
widths = [args.width * 2 ** min(level, 3) for level in range(args.levels)]
size = 4 * 2**args.levels

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
generator = nn.Sequential(nn.ConvTranspose2d(128, widths[-1], 4))
for inputs, outputs in pairwise([*reversed(widths), 3]):
    generator.extend([nn.BatchNorm2d(inputs), nn.ReLU(True), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)])
generator.append(nn.Tanh()).to(device)
critic = nn.Sequential()
for inputs, outputs in pairwise([3, *widths]):
    critic.extend(
        [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU(0.2)]
    )
critic.append(nn.Conv2d(widths[-1], 1, 4)).to(device)
generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-4, betas=(0.0, 0.9))
critic_optimizer = torch.optim.RMSprop(critic.parameters(), 1e-4)


def penalty(real, fake):
    mixed = torch.lerp(real, fake, torch.rand(len(real), 1, 1, 1, device=device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


for step in range(args.steps):
    real = torch.rand(args.batch_size, 3, size, size).to(device)
    fake = generator(torch.randn(args.batch_size, 128, 1, 1, device=device))
    critic_optimizer.zero_grad()
    loss = critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty(real, fake.detach())
    loss.backward()
    critic_optimizer.step()
    generator_optimizer.zero_grad()
    (-critic(fake).mean()).backward()
    generator_optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")

"""A GAN: two optimizers, a graph that outlives the critic's update, and a gradient penalty."""

import torch
from torch import nn
from torch.nn.functional import softplus
from torch.nn.utils.parametrizations import spectral_norm


def train(batch=8):
    generator, critic = nn.Sequential(), nn.Sequential()
    for _ in range(6):
        generator.extend([nn.Linear(32, 32), nn.BatchNorm1d(32), nn.SiLU()])
        critic.extend([spectral_norm(nn.Linear(32, 32)), nn.LeakyReLU(0.2, inplace=True), nn.Dropout(0.1)])
    for_generator, for_critic = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
    losses = []
    for step in range(4):
        real, fake = torch.rand(batch, 32, requires_grad=True), generator(torch.randn(batch, 32))
        score = critic(real)
        loss = softplus(-score).mean() + softplus(critic(fake.detach())).mean()
        if step % 2 == 0:
            (slope,) = torch.autograd.grad(score.sum(), real, create_graph=True)
            loss = loss + slope.square().sum(1).mean()
        for_critic.zero_grad()
        loss.backward()
        for_critic.step()

        fooled = softplus(-critic(fake)).mean()
        for_generator.zero_grad()
        fooled.backward()
        for_generator.step()
        losses += [loss.detach(), fooled.detach()]
    return [*losses, *generator.state_dict().values(), *critic.state_dict().values()]

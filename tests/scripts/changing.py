"""Jobs that fit in some passes, or in some calls of a pass, and not in others."""

import torch
from torch import nn

import trainmend

ROWS = 1 << 15  # each activation then takes 4 MiB, and a tower 240 MiB


def tower(depth=30):
    return nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.SiLU()) for _ in range(depth)))


def _steps(model, loss_of, cases):
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for case in cases:
        loss = loss_of(case).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return [*losses, *model.state_dict().values()]


def growing():
    model = tower()
    return _steps(model, lambda rows: model(torch.randn(rows, 32)), [64, 64, 64, ROWS, 64, 64, ROWS])


def unfreezing():
    model = tower().requires_grad_(False)

    def output(frozen):
        model[frozen:].requires_grad_(True)
        return model(torch.randn(ROWS, 32))

    return _steps(model, output, [28, 28, 28, 0])


def second_model():
    small, large = tower(1), tower()
    results = _steps(small, lambda _: small(torch.randn(ROWS, 32)), range(3))
    return results + _steps(large, lambda _: large(torch.randn(ROWS, 32)), range(2))


def body_and_heads():
    body, heads = tower(), [nn.Linear(32, 1) for _ in range(3)]

    def output(_):
        features = body(torch.randn(ROWS, 32))
        return sum(head(features) for head in heads)

    return _steps(nn.ModuleList([body, *heads]), output, range(4))


def deepening():
    """The depth is an argument, so the input's shape does not show it."""

    class Unrolled(nn.Linear):
        def forward(self, hidden, turns):
            for _ in range(turns):
                hidden = nn.functional.silu(super().forward(hidden))
            return hidden

    model = Unrolled(32, 32)
    return _steps(model, lambda turns: model(torch.randn(ROWS, 32), turns), [2, 2, 2, 30])


def thickening():
    """Nothing in the call shows that the model has grown: the new layers have no weights."""
    model = tower(1)

    def output(more):
        model.extend(nn.SiLU() for _ in range(more))
        return model(torch.randn(ROWS, 32))

    return _steps(model, output, [0, 0, 0, 60, 0, 0])


def refitting():
    """A notebook's cell is interrupted, and run again while the graph of its last pass is still alive."""
    model = tower()
    results = _steps(model, lambda _: model(torch.randn(ROWS, 32)), range(2))
    interrupted = model(torch.randn(ROWS, 32))
    trainmend.fit(model, memory="140MB")
    del interrupted
    return results + _steps(model, lambda _: model(torch.randn(ROWS, 32)), range(2))


def train(job):
    return globals()[job]()

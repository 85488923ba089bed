import textwrap

import pytest

from trainmend.cards import card_named
from trainmend.dry.orders import Job
from trainmend.dry.supervisor import DryRuns

PREAMBLE = """\
import copy, math, os
import numpy as np, torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

def R(*shape):
    return torch.randn(*shape, device="cuda")

def train(model, loss, optimizer=None, steps=4):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
"""


@pytest.fixture(scope="module")
def dry_runs():
    """One process serves a module's scripts, as it serves the variants of one script."""
    with DryRuns(Job(), card_named("h200")) as runs:
        yield runs


@pytest.fixture
def dry(dry_runs, tmp_path):
    """Records a script, which must not fail: its own assertions are part of the test."""

    def record(code, ranks=None):
        script = tmp_path / "train.py"
        script.write_text(PREAMBLE + textwrap.dedent(code))
        dry_runs.job = Job((str(script),), ranks=ranks)
        recording = dry_runs.first()
        assert recording.coverage.ending in ("finished", "enough"), recording.coverage.reason
        return recording

    return record

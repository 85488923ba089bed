"""Errors that the installed PyTorch really raises, so that a change in its wording shows here."""

import io
import traceback

import pytest
import torch
from torch import nn, randn
from torch.nn import functional
from torch.utils.data import DataLoader

import trainmend


def backward_twice():
    loss = nn.Linear(2, 2)(randn(2, 2)).square().sum()
    loss.backward()
    loss.backward()


FAULTS = [
    ("model.shape-mismatch", lambda: nn.Conv2d(3, 4, 3)(randn(1, 1, 8, 8))),
    ("model.shape-mismatch", lambda: nn.BatchNorm2d(3)(randn(3, 3))),
    ("model.shape-mismatch", lambda: functional.binary_cross_entropy(torch.ones(4, 1), torch.ones(4))),
    ("model.dtype-mismatch", lambda: nn.Linear(2, 2)(randn(2, 2).double())),
    ("model.dtype-mismatch", lambda: functional.cross_entropy(randn(4, 3), randn(4))),
    ("model.autograd", backward_twice),
    ("model.checkpoint-mismatch", lambda: nn.Linear(2, 2).load_state_dict(nn.Linear(3, 3).state_dict())),
    ("model.checkpoint-corrupt", lambda: torch.load(io.BytesIO(b"<html>Not found</html>"))),
    ("data.label-range", lambda: functional.cross_entropy(randn(2, 3), torch.tensor([1, 5]))),
    ("data.label-range", lambda: nn.Embedding(3, 2)(torch.tensor([4]))),
    ("data.empty-batch", lambda: randn(0).max()),
    ("data.empty-batch", lambda: randn(0, 4) - randn(3, 4)),
    ("data.empty-dataset", lambda: DataLoader([], shuffle=True)),
    ("data.inconsistent-shape", lambda: list(DataLoader([randn(2), randn(3)], batch_size=2))),
    ("numeric.non-finite", lambda: torch.multinomial(torch.tensor([torch.nan]), 1)),
    ("host-memory.exhausted", lambda: torch.empty(1 << 60, dtype=torch.uint8)),
]


@pytest.mark.parametrize(("cause", "fault"), FAULTS)
def test_a_real_error_gets_its_cause_and_our_line(cause, fault):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        fault()
    answer = trainmend.explain("".join(traceback.format_exception(caught.value)))
    assert (answer.cause, answer.location.file) == (cause, __file__)

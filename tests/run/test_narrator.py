"""What `run` says must be true of this run."""

import pytest
import torch

from trainmend.frameworks.torch.relief import Reliever
from trainmend.frameworks.torch.updates import thinning
from trainmend.memory.scheduler import Tally
from trainmend.run.narrator import Narrator


def narrator(lines, fast=False):
    return Narrator(lambda text: lines.append(text.in_language("en")), fast)


@pytest.mark.parametrize("fast", [False, True])
def test_equal_results_are_promised_only_without_fast(fast):
    listener = narrator(lines := [], fast)
    for _ in range(3):
        listener.passed(Tally(saved=9000, dropped=5000, work=1.0, replays=1, replay_work=0.1), 8000)
    _, cost = lines
    assert "10%" in cost
    assert ("changes no result" in cost) != fast


def test_a_lost_relief_does_not_end_the_budget(monkeypatch):
    monkeypatch.setattr(thinning, "plan_for", lambda *_: 1 / 0)
    reliever = Reliever(False, narrator(lines := []))
    reliever.apply(torch.device("cpu"), "pieces")
    try:
        torch.optim.Adam([torch.nn.Parameter(torch.ones(4))]).step()
    finally:
        reliever.close()
    assert "the optimizer takes more memory than planned" in lines[-1]
    assert "ZeroDivisionError" in lines[-1]
    assert not any("no longer in force" in line for line in lines)

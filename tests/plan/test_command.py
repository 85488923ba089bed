"""`trainmend plan` and `trainmend.plan`, as users call them."""

import json
import subprocess
import sys

import pytest
import torch

import trainmend
from trainmend.sizes import GIB, MIB

SCRIPT = """\
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--bs", type=int, default=64)
batch = parser.parse_args().bs
layers = [each for _ in range(24) for each in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
while True:
    loss = model(torch.randn(batch, 512, 1024).cuda()).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("printed", loss.item())
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    def run(*words):
        command = [sys.executable, "-m", "trainmend", "plan", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)

    return run


def test_a_job_too_large_gets_remedies_and_a_page(plan, tmp_path):
    options = "--gpu", "v100-16gb", "--json", "--html", "plan.html", "--batch-arg=--bs"
    result = plan(*options, "train.py", "--bs", "256")
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["fits"], answer["batch_size"]) == (1, False, 256)
    assert answer["peak_allocated"] == pytest.approx(48 * 256 * 2 * MIB, rel=0.08)
    assert 128 < answer["largest_batch"] < 16 * GIB / (48 * 2 * MIB)
    changes = {each["name"]: each["changes_results"] for each in answer["remedies"] if each["fits"]}
    assert changes == {"run": False, "mixed-precision": True, "smaller-batch": True}
    assert "<svg" in (tmp_path / "plan.html").read_text(encoding="utf-8")

    assert plan("--gpu", "v100-16gb", "train.py", "--bs", str(answer["largest_batch"])).returncode == 0


def test_with_no_card_named_it_says_which_fit_in_chinese_too(plan, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = plan("--lang", "zh", "train.py")
    assert result.returncode == 0
    assert "及更大的显卡放得下" in result.stdout
    assert "printed" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--gpu", "v100", "train.py"], "v100-32gb or v100-16gb"),
        (["--memory", "16", "train.py"], "--memory 16"),
        (["missing.py"], "no such Python script"),
        (["torchrun", "train.py"], "--ranks N"),
        (["--ranks", "0", "train.py"], "1 or more"),
        (["train.py", "--nonsense"], "unrecognized arguments: --nonsense"),
        (["-c", "import torch; torch.ones(3).sum()"], "no PyTorch tensor on the GPU"),
        (["-c", "import os; assert os.system('git push'), 'no'"], "kept it from reaching git"),
        (["-c", "pass\nx ="], "at <command>:2"),
        (["-c", "import os; os.environ['LOCAL_RANK']"], "add --ranks N"),
    ],
)
def test_bad_input_names_its_cause(plan, words, cause):
    result = plan(*words)
    assert result.returncode == 2
    assert cause in result.stderr


def test_the_function_plans_a_step_and_leaves_its_model_alone():
    model = torch.nn.Linear(2048, 2048, bias=False)
    optimizer, before = torch.optim.Adam(model.parameters()), model.weight.clone()

    def step():
        optimizer.zero_grad()
        model(torch.randn(16, 2048)).sum().backward()
        optimizer.step()

    answer = trainmend.plan(step, memory="8GB")
    assert (answer.fits, answer.capacity, answer.batch_size) == (True, 8 * GIB, 16)
    assert answer.breakdown["parameters"] == 16 * MIB
    assert torch.equal(model.weight, before)
    assert model.weight.grad is None
    assert not optimizer.state


def test_the_function_names_what_went_wrong_in_the_step():
    with pytest.raises(trainmend.TrainmendError, match="ZeroDivisionError"):
        trainmend.plan(lambda: 1 / 0, gpu="t4")

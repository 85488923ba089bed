"""The alarms as a user meets them, under `trainmend run`."""

import os

import pytest
import torch
from run.launching import run, script

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

JOB = """
    import sys, time, torch
    from torch import nn
    device = sys.argv[1]

    class Root(nn.Module):
        def forward(self, x):
            return (x.abs() + (1 if step < 30 else -1e9)).sqrt()

    def batches():
        for _ in range(30):
            time.sleep(0.1)
            yield torch.ones(2, 3)

    model = nn.Sequential(nn.Linear(3, 3), Root()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step, batch in enumerate(batches(), 1):
        model(batch.to(device)).mean().backward()
        optimizer.step()
"""


def test_each_line_is_said_once(tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4 (UUID: GPU-1)'\n")
    tool.chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    done = run("--find-nan", script(tmp_path, JOB), "cpu", env={"PATH": path})
    assert done.returncode == 0, done.stderr
    for words in ("NaN at step 30 (job.py:18)", "layer 1 (Root)", "for data (job.py:17)", "(NVIDIA L4), but"):
        assert done.stderr.count(words) == 1, done.stderr


@needs_cuda
def test_cuda_loss_of_the_last_step_and_a_slow_reader(tmp_path):
    done = run(script(tmp_path, JOB), "cuda")
    assert "NaN at step 30 (job.py:18)" in done.stderr
    assert "waiting for data (job.py:17)" in done.stderr
    assert "on the CPU" not in done.stderr


@needs_cuda
def test_cuda_left_idle(tmp_path):
    assert "the model was never moved" in run(script(tmp_path, JOB), "cpu").stderr


@needs_cuda
def test_cuda_job_that_keeps_its_card_busy_is_never_waited_for_nor_warned(tmp_path):
    job = """
        import time, torch

        def batches():
            for _ in range(30):
                time.sleep(0.03)
                yield torch.ones(2, 3, device="cuda")

        model, scaler = torch.nn.Linear(3, 1).cuda(), torch.amp.GradScaler(init_scale=2.0**126)
        for step, batch in enumerate(batches()):
            torch.cuda.set_sync_debug_mode("error" if step > 3 else "default")
            torch.cuda._sleep(100_000_000)  # cycles: longer than a batch takes to read
            scaler.scale(model(batch).mean() + 100).backward()
        print(torch.cuda.current_stream().query())
    """
    done = run(script(tmp_path, job))
    assert (done.returncode, done.stdout) == (0, "False\n"), done.stderr
    assert not any(words in done.stderr for words in ("the loss", "waiting for data", "synchroniz"))

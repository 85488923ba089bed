import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it limits and measures memory through Linux")
def test_the_job_dies_is_explained_and_then_learns():
    demo = Path(__file__).parents[1] / "demo/demo.py"
    shown = subprocess.check_output([sys.executable, demo], text=True, env={**os.environ, "LC_ALL": "C"})
    _, death, diagnosis, training = shown.split("\n== ")
    assert "loss" not in death
    assert "host-memory.exhausted" in diagnosis
    assert "trainmend run --memory" in diagnosis
    losses = [float(loss) for loss in re.findall(r"batch 64  loss (\S+)", training)]
    assert len(losses) == 6
    assert losses[-1] < losses[0] / 2

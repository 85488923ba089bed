"""`trainmend.fit`, as a notebook calls it."""

import subprocess
import sys

import pytest
from run.launching import ENVIRONMENT
from scripts.starting import TESTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts read /proc")
NOTEBOOK = """
import re
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell('''
import torch, trainmend
from scripts.changing import ROWS, tower
from scripts.measure import status
model = tower()
optimizer, first = torch.optim.Adam(model.parameters()), model[-1][0].bias.tolist()
''').raise_error()
cell = '''
trainmend.fit(model, memory="{}")
for _ in range(2):
    optimizer.zero_grad()
    model(torch.randn(ROWS, 32)).square().mean().backward()
    optimizer.step()
'''
refusal = shell.run_cell(cell.format("20MB")).error_in_exec
assert shell.ev("model[-1][0].bias.tolist() == first")
smallest = int(re.search('memory="([0-9]+)MB"', str(refusal))[1])
baseline = shell.ev("status('VmRSS')")
shell.run_cell(cell.format(f"{smallest}MB")).raise_error()
assert shell.ev("model[-1][0].bias.tolist() != first")
assert shell.ev("status('VmHWM')") - baseline <= smallest << 20
"""


def test_a_refused_cell_runs_with_the_size_that_it_was_told(tmp_path):
    pytest.importorskip("IPython")
    environment = ENVIRONMENT | {"IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, "-c", NOTEBOOK]
    done = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "more than its budget" not in done.stderr

"""The built package works away from the checkout, in a Python that has no framework."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import ahocorasick_rs
import msgspec
import PIL
import psutil
import pytest
from check import sets

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)  # the wheel is built from the source archive
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True, capture_output=True)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder / "venv")}))
    for dependency in (ahocorasick_rs, msgspec, PIL, psutil):
        (packages / dependency.__name__).symlink_to(Path(dependency.__file__).parent)
    for name in ("typing_extensions.py", "pillow.libs"):
        for beside in Path(ahocorasick_rs.__file__).parents[1].glob(name):
            (packages / name).symlink_to(beside)
    return python


def test_explain_needs_no_framework(python, tmp_path):
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    log = b"OSError: [Errno 28] No space left on device"
    answer = subprocess.check_output(
        [python.with_name("trainmend"), "explain", "--json", "-"], input=log, cwd=tmp_path
    )
    assert json.loads(answer)["cause"] == "disk.full"


def test_run_reaches_a_python_that_does_not_have_trainmend_on_its_path(python, tmp_path):
    code = (
        "import sys, torch; print(sys.modules['trainmend'].__file__); torch.ones(9, requires_grad=True).sin()"
    )
    command = [
        python.with_name("trainmend"),
        "run",
        "--lang",
        "en",
        "--memory",
        "1GB",
        "--",
        sys.executable,
        "-c",
        code,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.startswith(str(python.parents[1]))
    assert "budget 1 GiB" in done.stderr


def test_check_does_without_its_quick_decoders_and_says_so(python, tmp_path):
    sets.write(sets.lists(tmp_path) / "images/3.jpg", sets.encoded(sets.picture())[:-300])
    command = [python.with_name("trainmend"), "check", "--json", "--lang", "en", "."]
    answer = json.loads(subprocess.run(command, capture_output=True, cwd=tmp_path).stdout)
    assert [finding["kind"] for finding in answer["findings"]] == ["truncated-image"]
    assert "simplejpeg is not installed" in answer["notes"][0]

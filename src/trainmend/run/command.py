"""From the words after our options to the command that starts the job."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from trainmend.errors import TrainmendError
from trainmend.language import Text

_NOTHING_TO_RUN = Text(
    "name a script to run, as in: trainmend run --memory 16GB train.py",
    "请指定要运行的脚本，例如：trainmend run --memory 16GB train.py",
)
_NO_SCRIPT = Text("{name}: no such script or program", "{name}：找不到该脚本或程序")


def command_for(words: Sequence[str]) -> list[str]:
    """Python itself starts a script, `-m` or `-c`, so `sys.argv`, `sys.path` and tracebacks are as ever."""
    if not words or list(words) in (["--"], ["-m"], ["-c"]):
        raise TrainmendError(_NOTHING_TO_RUN)
    first, *rest = words
    if first == "--":
        return rest
    if first in ("-m", "-c", "-") or (Path(first).exists() and not first.endswith(".sh")):
        return [sys.executable, *words]
    if shutil.which(first):
        return list(words)
    if Path(first).exists():
        return ["bash", *words]
    raise TrainmendError(_NO_SCRIPT.fill(name=first))

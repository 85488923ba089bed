"""From the words after our options to the command that starts the job."""

import contextlib
import os
import re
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
    if first in ("-m", "-c", "-"):
        return [sys.executable, *words]
    if os.path.exists(first):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        return [*_starter_of(first), *rest]
    if shutil.which(first):
        return list(words)
    raise TrainmendError(_NO_SCRIPT.fill(name=first))


def _starter_of(name: str) -> list[str]:
    """A file may be a batch script, another environment's `torchrun`, or a Python itself."""
    head = b""
    if not name.endswith(".py") and Path(name).is_file():  # reading a pipe would use it up
        with contextlib.suppress(OSError), Path(name).open("rb") as file:
            head = file.readline(256)
    if head.startswith((b"#!", b"\x7fELF")) and os.access(name, os.X_OK):
        return [name if os.sep in name else os.curdir + os.sep + name]
    is_shell = name.endswith(".sh") or re.match(rb"#!.*\b(?:ba)?sh\b", head)
    return ["bash" if is_shell else sys.executable, name]

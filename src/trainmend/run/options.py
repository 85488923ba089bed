"""Checks that `run` and `fit` share."""

import contextlib
from typing import Any

from trainmend.errors import TrainmendError
from trainmend.language import Text
from trainmend.sizes import MIB, parse_size

_OLDEST_TORCH = "2.5"
_BAD_SIZE = Text(
    "{option}{text}: give a size with its unit, such as 16GB or 800MB",
    "{option}{text}：请给出带单位的大小，例如 16GB 或 800MB",
)


def budget_of(text: str, option: str) -> int:
    with contextlib.suppress(ValueError):
        if (size := parse_size(text)) >= MIB:  # a bare "16" means GB to its writer, and bytes to a program
            return size
    raise TrainmendError(_BAD_SIZE.fill(option=option, text=text))


def too_old(version: Any) -> str | None:
    """`version` is `torch.__version__`, which compares as a version and not as text."""
    return f"PyTorch {version} is older than {_OLDEST_TORCH}" if version < _OLDEST_TORCH else None

"""A stand-in for a CUDA GPU, whose tensors hold no data. It records what a script would allocate."""

from typing import Any

import torch


def torch_version() -> Any:
    """It compares as a version, not as text."""
    return torch.__version__

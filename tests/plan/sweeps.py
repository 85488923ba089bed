"""benchmarks/kernels.py, which replays the calls that were swept on an H200."""

import importlib.util
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
_spec = importlib.util.spec_from_file_location("swept", BENCHMARKS / "kernels.py")
swept = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(swept)


def shares(calls):
    """How many of the calls are `exact`, are `close`, and have the right `strides`."""
    return swept.shares([swept.judge(call) for call in calls if swept.is_rehearsed(call)])

"""Putting our functions in PyTorch's place, for a time and out of its compiler's sight."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_frames: Any = torch._C._dynamo.eval_frame


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


def hide_from_compiler(*functions: Any, with_callees: bool = True) -> None:
    if hasattr(_frames, "set_code_exec_strategy"):
        skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        for function in functions:
            strategy = _frames._FrameExecStrategy(skip, skip if with_callees else default)
            _frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(_frames, "skip_code"):  # an older PyTorch's way
        for function in functions:
            _frames.skip_code(function.__code__)


def compiler_is_watching() -> bool:
    """Whether a function called now would be compiled."""
    callback = getattr(_frames, "get_eval_frame_callback", None)
    return callback is not None and callback() is not None

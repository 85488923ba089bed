"""Stands around Paddle's functions, unseen by tracebacks and by `to_static`."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle.jit.sot.psdb import in_sot

from trainmend.lookout.entrance import Entrance

Function = Callable[..., Any]


def hide_from_to_static() -> None:
    """Where it gives up on a function, it tries to translate each one that this calls."""
    if skip := getattr(paddle.base.core, "eval_frame_skip_file_prefix", None):
        skip((f"{Path(__file__).parents[3]}{os.sep}",))


def wrap(owner: Any, name: str, around: Function, inside: set[int], inner: Function | None = None) -> None:
    """Each outermost call becomes `around(real, ...)`. `inside` holds the threads that are in one."""
    real = getattr(owner, name)
    entrance = Entrance(real, inside, in_sot)
    entrance.lead_to(functools.partial(around, real), functools.partial(inner, real) if inner else None)
    setattr(owner, name, entrance.stand_in)

"""Stands around Paddle's functions, unseen by tracebacks and by `to_static`."""

import functools
import os
from collections.abc import Callable
from threading import get_ident
from typing import Any

import paddle
from paddle.jit.sot.psdb import in_sot

import trainmend
from trainmend.lookout.places import without_our_frames

Function = Callable[..., Any]


def hide_from_to_static() -> None:
    """Where it gives up on a function, it tries to translate each one that this calls."""
    if skip := getattr(paddle.base.core, "eval_frame_skip_file_prefix", None):
        skip((os.path.dirname(trainmend.__file__) + os.sep,))  # noqa: PTH120


def wrap(owner: Any, name: str, around: Function, inside: set[int], inner: Function | None = None) -> None:
    """Each outermost call becomes `around(real, ...)`. `inside` holds the threads that are in one."""
    real = getattr(owner, name)
    nested = functools.partial(inner, real) if inner else real

    @functools.wraps(real)
    def call(*args: Any, **kwargs: Any) -> Any:
        if in_sot():
            return real(*args, **kwargs)
        try:
            if (thread := get_ident()) in inside:
                return nested(*args, **kwargs)
            try:
                inside.add(thread)
                return around(real, *args, **kwargs)
            finally:
                inside.discard(thread)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    setattr(owner, name, call)

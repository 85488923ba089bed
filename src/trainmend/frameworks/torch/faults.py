"""Telling our own faults from the job's, and keeping our frames out of its tracebacks."""

import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

import torch

import trainmend

_OURS = str(Path(trainmend.__file__).parent)
_TORCH = str(Path(torch.__file__).parent)
_PLUMBING = (_OURS, torch._ops.__file__, sysconfig.get_path("stdlib") + "/contextlib.py")


def raised_by_job(error: BaseException) -> bool:
    """Whether the job's code raised it while ours was running, as a signal handler can."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        library = "-packages" not in file and file.startswith((sysconfig.get_path("stdlib"), "<frozen"))
        if not library and not file.startswith((_OURS, _TORCH)):
            return True
    return False


def without_our_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_PLUMBING):
        frames = frames.tb_next
    return frames

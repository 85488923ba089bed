"""Tells a fault of ours from an exception that the job's signal handler raised while we ran."""

import traceback
from itertools import pairwise


def raised_by_job(error: BaseException) -> bool:
    """A handler is known by its argument: the very frame that it interrupted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):
        for value in frame.f_locals.values():
            if value is interrupted or (type(value) is tuple and any(item is interrupted for item in value)):
                return True
    return False

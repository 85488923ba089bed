"""Knowing when memory has run out, and keeping our frames out of its tracebacks."""

import contextlib
from types import TracebackType

import torch

from trainmend.lookout import places

_PLUMBING = (torch._ops.__file__, contextlib.__file__)
# The second is how a convolution ends when the workspace of each of cuDNN's kernels is refused.
_REFUSALS = ("DefaultCPUAllocator: ", "unable to find an engine")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _REFUSALS)


def without_our_frames(frames: TracebackType | None) -> TracebackType | None:
    return places.without_our_frames(frames, _PLUMBING)

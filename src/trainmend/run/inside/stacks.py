"""Where this process's threads are. They are read from inside, so no ptrace is needed."""

import sys
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType

from trainmend.lookout.background import of_other_threads
from trainmend.lookout.places import is_ours, is_users, place_at
from trainmend.observed import Place
from trainmend.run.records import Stack

Lines = tuple[tuple[CodeType, int], ...]  # outermost first. Unlike frames, they keep no tensor alive.

_KEPT_AT_EACH_END = 40
_MOST_THREADS = 8


def lines_of(frames: Iterable[tuple[FrameType, int]]) -> Lines:
    """`frames` come innermost first. Those that a forked child has from its parent are left out."""
    lines = []
    for frame, line in frames:
        code = frame.f_code
        if code.co_name == "_bootstrap" and code.co_filename.endswith("process.py"):
            break
        is_generated = code.co_filename == "<string>" and sys.argv[:1] != ["-c"]  # by dataclasses, say
        if not (is_generated or is_ours(code.co_filename)):
            lines.append((code, line or 0))
    if len(lines) > 2 * _KEPT_AT_EACH_END:
        del lines[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
    return tuple(reversed(lines))


def of_threads(main: int) -> list[Lines]:
    """The main thread's, then those of the threads that are in the user's code."""
    tops = of_other_threads(sys._current_frames)
    threads = {ident: lines_of(traceback.walk_stack(top)) for ident, top in tops.items()}
    first = threads.pop(main, ())
    return [first, *filter(users_part, threads.values())][:_MOST_THREADS]


def frame_named(function: str, thread: int) -> FrameType | None:
    frame = of_other_threads(sys._current_frames).get(thread)
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame


def is_in_a_new_call(thread: int) -> bool:
    """Since the last time that this was asked. A loop may be found on the same line at every look.

    To keep the frame would keep its tensors, so it is marked instead, with a flag that only a tracer reads.
    """
    frame = of_other_threads(sys._current_frames).get(thread)
    if frame is None or frame.f_trace or not frame.f_trace_lines or is_users(frame.f_code.co_filename):
        return False
    frame.f_trace_lines = False
    return True


def users_part(lines: Lines) -> Lines:
    return tuple(line for line in lines if is_users(line[0].co_filename))


def as_stack(lines: Lines, with_code: bool = True) -> Stack:
    """The code is read through `linecache`, which keeps whole files, and those count against a budget."""
    place = place_at if with_code else Place
    return tuple(place(code.co_filename, line, code.co_name) for code, line in lines)

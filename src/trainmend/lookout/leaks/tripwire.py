"""Sees at which of the user's lines a container gets longer, when the source alone does not tell."""

import ctypes
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from trainmend.lookout.objects import inert
from trainmend.lookout.places import is_users, place_of
from trainmend.observed import Place

_MOST_EVENTS = 500_000


def can_trace() -> bool:
    """A debugger or coverage keeps its place. Python 3.10 writes a traced frame's variables back, racily."""
    return sys.gettrace() is None and sys.version_info >= (3, 11)


def _stop_copying_variables(frame: FrameType) -> None:
    """Older Pythons copy them for a tracer if they have ever been read, and the copy keeps tensors."""
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


class Tripwire:
    """Traces this thread from now until the container has grown, or until `close`."""

    def __init__(self, container: Any, frames: Sequence[FrameType]) -> None:
        self.place: Place | None = None
        self._container = container
        self._length = inert.length(container) or 0
        self._lines: dict[int, int] = {}  # the line that each of the user's frames is on
        self._events = 0
        self._tracer = self._trace
        for frame in frames:
            if is_users(frame.f_code.co_filename) and frame.f_trace is None:
                _stop_copying_variables(frame)
                frame.f_trace, self._lines[id(frame)] = self._tracer, frame.f_lineno
        sys.settrace(self._tracer)

    def close(self) -> None:
        self._container = None
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
        for frame in inert.frames_from(sys._getframe()):
            if frame.f_trace is self._tracer:
                frame.f_trace = None

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        self._events += 1
        if self._container is None or self._events > _MOST_EVENTS:
            self.close()
            return None
        if not is_users(frame.f_code.co_filename):
            return None
        length = inert.length(self._container) or 0
        if length > self._length:
            above = inert.frames_from(frame.f_back if event == "call" else frame)
            ran = next((each for each in above if id(each) in self._lines), None)
            self.place = place_of(ran, self._lines[id(ran)]) if ran else None
            self.close()
            return None
        self._length = length
        if event == "return":
            self._lines.pop(id(frame), None)
        else:
            self._lines[id(frame)] = frame.f_lineno
        return self._tracer

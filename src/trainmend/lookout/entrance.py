"""Stands around the outermost calls of a function that a model calls for each of its layers.

Even an empty wrapper costs a model of many small layers some percent of its step, and to put the real
function back on its class for the length of a call empties the interpreter's caches. So the stand-in stays,
and for that long it runs the real function's own code. It does so for one thread, the `owner`: calls that
others begin meanwhile go unseen.
"""

import builtins
import functools
from collections.abc import Callable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from threading import get_ident
from types import FunctionType
from typing import Any

from trainmend.lookout.background import in_forked_children
from trainmend.lookout.places import without_our_frames

Function = Callable[..., Any]

_trainmend_entrance: "Entrance"  # in the globals that each stand-in is given


def _enter(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Compilers remember a function's parameters, so these are a layer's `__call__`'s."""
    entrance = _trainmend_entrance  # noqa: F821
    if entrance.is_tracing():
        return entrance.real(self, *args, **kwargs)
    try:
        if (thread := entrance.this_thread()) in entrance.inside:
            return entrance.inner(self, *args, **kwargs)
        try:
            entrance.inside.add(thread)
            if thread == entrance.owner:
                entrance.stand_in.__code__ = entrance.code_inside
            return entrance.outer(self, *args, **kwargs)
        finally:
            entrance.inside.discard(thread)
            if thread == entrance.owner:
                entrance.stand_in.__code__ = entrance.code_outside
    except BaseException as error:
        error.__traceback__ = entrance.tidy(error.__traceback__)
        raise


def _can_lend_its_code(real: Function) -> bool:
    if type(real) is not FunctionType or real.__closure__ or "_trainmend_entrance" in real.__globals__:
        return False
    code = real.__code__
    is_variadic = code.co_flags & CO_VARARGS and code.co_flags & CO_VARKEYWORDS
    return bool(is_variadic) and (code.co_argcount, code.co_kwonlyargcount) == (1, 0)


class Entrance:
    """`inside` holds the threads that are in a call, and `is_tracing` is true to a framework's compiler."""

    def __init__(self, real: Function, inside: set[int], is_tracing: Callable[[], bool]) -> None:
        self.real, self.inside, self.is_tracing = real, inside, is_tracing
        self.this_thread, self.tidy = get_ident, without_our_frames
        self.code_outside = self.code_inside = self._borrowed = _enter.__code__
        names: dict[str, Any] = {"__builtins__": builtins}
        if _can_lend_its_code(real):
            names, self._borrowed = real.__globals__, real.__code__
        names["_trainmend_entrance"] = self
        self.stand_in = FunctionType(self.code_outside, names)
        functools.update_wrapper(self.stand_in, real)
        self.outer = self.inner = real
        self.owner = get_ident()
        in_forked_children(self._forget_other_threads)

    def lead_to(self, outer: Function, inner: Function | None = None) -> None:
        """Make these calls in place of the real function's. This thread becomes the owner."""
        self.outer, self.inner, self.owner = outer, inner or self.real, get_ident()
        self.code_inside = self._borrowed if self.inner is self.real else self.code_outside
        self.stand_in.__code__ = self.code_outside

    def _forget_other_threads(self) -> None:
        self.inside &= {get_ident()}
        self.lead_to(self.outer, self.inner)

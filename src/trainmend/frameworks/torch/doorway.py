"""The one wrapper on each of PyTorch's module calls and backward passes, for all who stand around them.

The engine and the lookout come and go in any order. An inner module pays for neither.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.patching import hide_from_compiler, replaced

Function = Callable[..., Any]
Around = Callable[[Function], Function]

_inside: set[int] = set()  # the threads that are in a module's call


def inside_a_module() -> bool:
    return threading.get_ident() in _inside


class Doorway:
    def __init__(self, owner: Any, name: str, wrap: Callable[["Doorway", Function], Function]) -> None:
        self._owner, self._name, self._wrap = owner, name, wrap
        self._guests: list[tuple[Around, bool]] = []
        self._patch = contextlib.ExitStack()
        self._real: Function = getattr(owner, name)
        self.outer = self.inner = self._real

    def add(self, around: Around, inner_too: bool = False) -> None:
        if not self._guests:
            self._real = getattr(self._owner, self._name)
            self._patch.enter_context(replaced(self._owner, self._name, self._wrap(self, self._real)))
        self._guests.append((around, inner_too))
        self._line_up()

    @contextlib.contextmanager
    def shared(self, around: Around, inner_too: bool = False) -> Iterator[None]:
        self.add(around, inner_too)
        try:
            yield
        finally:
            self._guests.remove((around, inner_too))
            self._line_up()
            if not self._guests:
                self._patch.close()

    def _line_up(self) -> None:
        outer = inner = self._real
        for around, inner_too in self._guests:
            outer = around(outer)
            if inner_too:
                inner = around(inner)
        self.outer, self.inner = outer, inner


def _module_calls(door: Doorway, real: Function) -> Function:
    get_ident = threading.get_ident

    @functools.wraps(real)
    def call_module(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return real(*args, **kwargs)
        try:
            if (thread := get_ident()) in _inside:
                return door.inner(*args, **kwargs)
            try:
                _inside.add(thread)
                return door.outer(*args, **kwargs)
            finally:
                _inside.discard(thread)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    hide_from_compiler(call_module, with_callees=False)
    return call_module


def _backward_passes(door: Doorway, real: Function) -> Function:
    @functools.wraps(real)
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        try:
            return door.outer(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    hide_from_compiler(run_backward, with_callees=False)
    return run_backward


MODULES = Doorway(Module, "_call_impl", _module_calls)
BACKWARD = Doorway(torch.autograd, "_engine_run_backward", _backward_passes)

"""The one wrapper on each of PyTorch's module calls and backward passes, for all who stand around them.

The engine and the lookout come and go in any order. An inner module pays for neither.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from trainmend.frameworks.torch.patching import hide_from_compiler, replaced
from trainmend.lookout.entrance import Entrance

Function = Callable[..., Any]
Around = Callable[[Function], Function]


class Doorway:
    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name
        self.inside: set[int] = set()  # the threads that are in a call
        self._guests: list[tuple[Around, bool]] = []
        self._patch = contextlib.ExitStack()
        self._entrance = self._entrance_to(getattr(owner, name))

    def add(self, around: Around, inner_too: bool = False) -> None:
        if not self._guests:
            if (real := getattr(self._owner, self._name)) is not self._entrance.real:
                self._entrance = self._entrance_to(real)
            self._patch.enter_context(replaced(self._owner, self._name, self._entrance.stand_in))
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

    def _entrance_to(self, real: Function) -> Entrance:
        entrance = Entrance(real, self.inside, is_dynamo_compiling)
        hide_from_compiler(entrance.stand_in, with_callees=False)
        return entrance

    def _line_up(self) -> None:
        outer = inner = self._entrance.real
        for around, inner_too in self._guests:
            outer = around(outer)
            if inner_too:
                inner = around(inner)
        self._entrance.lead_to(outer, inner)


MODULES = Doorway(Module, "_call_impl")
BACKWARD = Doorway(torch.autograd, "_engine_run_backward")

"""The calls that the engine has lately slept through, so that the same again need no second thought."""

from collections.abc import Hashable
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from trainmend.frameworks.torch.inputs import shapes_in
from trainmend.frameworks.torch.operators import requires_grad
from trainmend.memory.envelope import Shapes

_C: Any = torch._C
_tracing, _modes, _autocast = _C._get_tracing_state, _C._len_torch_dispatch_stack, _C._is_any_autocast_enabled
_MOST_CALLS = 4096


class _Call(NamedTuple):
    following: dict[Hashable, "_Call"]
    frozen: list[Tensor]
    caller: Hashable  # as the envelope knows it
    shapes: Shapes


def _key(module: Module, shapes: Shapes) -> tuple[object, ...]:
    """A loss is often built anew at each step, so it is known by its class."""
    who = id(module) if module._modules or module._parameters else type(module)
    return who, module.training, _autocast(), shapes


class Routine:
    """A tree of the passes' calls, from each one's first. It holds until the next check of the meter."""

    def __init__(self) -> None:
        self.until = 0.0
        self.made: list[_Call] = []  # in this pass
        self._first: dict[Hashable, _Call] = {}
        self._size = 0

    def knows(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if not self.until or _modes() or _tracing():
            return False
        made = self.made
        shapes = shapes_in(args) + shapes_in(kwargs.values()) if kwargs else shapes_in(args)
        call = (made[-1].following if made else self._first).get(_key(module, shapes))
        if not call or (call.frozen and any(map(requires_grad, call.frozen))):
            return False
        if not made and perf_counter() > self.until:
            return False
        made.append(call)
        return True

    def learn(self, module: Module, caller: Hashable, shapes: Shapes, frozen: list[Tensor]) -> None:
        """A call that was not known has been slept through."""
        if not self.until or self._size >= _MOST_CALLS:
            self.forget()
            return
        call = _Call({}, frozen, caller, shapes)
        (self.made[-1].following if self.made else self._first)[_key(module, shapes)] = call
        self.made.append(call)
        self._size += 1

    def forget(self, until: float = 0.0) -> None:
        """With `until`, a pass is beginning, and its calls may be learnt."""
        self.until, self._size = until, 0
        self._first.clear()
        self.made.clear()

"""One operator call, frozen so that it can run again."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from trainmend.frameworks.torch import settings
from trainmend.frameworks.torch.operators import SCALARS, Traits, tensors_in
from trainmend.frameworks.torch.side_effects import faithful
from trainmend.frameworks.torch.storages import Geometry, copy_of
from trainmend.memory.graph import Op, Value


class Block(Value):
    """One version of one storage."""

    __slots__ = ("checksum", "live", "savers")

    def __init__(self, storage: UntypedStorage, op: Op | None = None, index: int = 0) -> None:
        super().__init__(storage.nbytes(), op, index, None if op else storage)
        self.live: weakref.ref[UntypedStorage] | None = None  # the storage, until someone writes to it
        self.checksum: int | None = None
        self.savers: list[weakref.ref[Any]] = []  # the handles that name it, or once did

    def storage(self) -> UntypedStorage | None:
        if isinstance(self.data, UntypedStorage):
            return self.data
        return self.live() if self.live else None


class Argument(NamedTuple):
    """A tensor argument. Without a block it is blank memory, which the operator fills."""

    block: Block | None
    geometry: Geometry


class Shortcut(NamedTuple):
    """A quicker way to the same bits, from a few bytes noted when the operator first ran."""

    kernel: Callable[..., Any]  # takes the operator's arguments, and gives its results
    share: float  # of the operator's time


def map_arguments(convert: Callable[[Any], Any], kind: type, values: Sequence[Any]) -> list[Any]:
    return [
        value
        if type(value) in SCALARS
        else convert(value)
        if isinstance(value, kind)
        else map_arguments(convert, kind, value)
        if type(value) in (list, tuple) and value and type(value[0]) is not int
        else value
        for value in values
    ]


def map_keywords(convert: Callable[[Any], Any], kind: type, keywords: dict[str, Any]) -> dict[str, Any]:
    if not keywords:
        return keywords
    return dict(zip(keywords, map_arguments(convert, kind, list(keywords.values())), strict=True))


class Call(Op):
    __slots__ = ("_args", "_device", "_draw", "_func", "_kwargs", "_settings", "traits")

    def __init__(
        self,
        func: OpOverload,
        traits: Traits,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        device: torch.device,
        draw: settings.Draw | None,
        block_of: Callable[[Tensor], Argument],
    ) -> None:
        """`args` may hold an `Argument` in a tensor's place. Position, cost and need come later."""
        inputs: dict[Value, None] = {}

        def freeze(tensor: Tensor) -> Argument:
            argument = block_of(tensor)
            assert argument.block is not None
            inputs[argument.block] = None
            return argument

        self._args = map_arguments(freeze, Tensor, args)
        self._kwargs = map_keywords(freeze, Tensor, kwargs)
        super().__init__(tuple(inputs), 0, 0.0, 0, self._args[0].block if traits.in_place else None)
        self.traits = traits
        self._func: Callable[..., Any] = func._op
        self._device = device
        self._draw = draw
        self._settings = settings.current()

    def take(self, shortcut: Shortcut) -> None:
        self._func, self._draw = shortcut.kernel, None
        self.cost *= shortcut.share

    def run(self, in_place: bool) -> list[Tensor]:
        """Run again on the inputs' data. Unless `in_place`, an operator that writes gets a copy."""
        storages: dict[Value, Any] = {value: value.data for value in self.inputs}
        if self.overwrites is not None and not in_place:
            storages[self.overwrites] = copy_of(storages[self.overwrites])

        def thaw(argument: Argument) -> Tensor:
            block, geometry = argument
            if block is None:
                return torch.empty_strided(
                    geometry.shape, geometry.stride, dtype=geometry.dtype, device=self._device
                )
            return geometry.on(storages[block])

        args = map_arguments(thaw, Argument, self._args)
        kwargs = map_keywords(thaw, Argument, self._kwargs)
        with settings.applied(self._settings), self._draw.again() if self._draw else contextlib.nullcontext():
            result = faithful(self._func, args)(*args, **kwargs)
        return [args[0]] if self.traits.in_place else tensors_in(result)

"""Keeps `x.view(batch, -1)` working on a feature map that has become channels-last."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.storages import tensors_on

_C: Any = torch._C


class LostWrite(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "This job writes in place to a feature map or to a view of it, and trainmend's "
            "channels-last layout has made that view a copy. Run this job without --fast."
        )


class Views:
    def __init__(self) -> None:
        self._patches = contextlib.ExitStack()
        self._open = False
        self._watched: list[tuple[Tensor, int, weakref.ref[Tensor] | None]] = []

    def open(self) -> None:
        if self._open:
            return
        self._open = True
        for name in ("view", "view_as"):
            if name in vars(Tensor):
                self._patches.callback(setattr, Tensor, name, vars(Tensor)[name])
            else:
                self._patches.callback(delattr, Tensor, name)
            setattr(Tensor, name, self._forgiving(getattr(Tensor, name)))

    def close(self) -> None:
        self._patches.close()
        self._watched.clear()
        self._open = False

    def check(self) -> None:
        """Raise if there has been a write that a true view would have passed on."""
        watched, self._watched = self._watched, []
        for counter, version, reader in watched:
            if counter._version != version and (reader is None or reader() is not None):
                raise LostWrite

    def _forgiving(self, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(method)
        def view(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            try:
                return method(tensor, *args, **kwargs)
            except RuntimeError as error:
                if type(tensor) is not Tensor or "view size is not compatible" not in str(error):
                    raise
            return method(self._contiguous(tensor), *args, **kwargs)

        return view

    def _contiguous(self, tensor: Tensor) -> Tensor:
        copy = tensor.contiguous()
        if _C._are_functorch_transforms_active():
            return copy
        if _holders(tensor) == _holders(copy) and not tensor._is_view():
            tensor.data = copy  # nothing else sees the old memory, so the view can be a true one
            return tensor
        if not tensor.is_inference():
            self._watched.append((_counter(copy), copy._version, None))
            self._watched.append((_counter(tensor), tensor._version, weakref.ref(copy)))
        return copy


def _holders(tensor: Tensor) -> int:
    return tensors_on(tensor.untyped_storage()) + 1  # and the storage's own Python object


def _counter(tensor: Tensor) -> Tensor:
    """An alias that counts the writes to `tensor`, and holds none of its memory."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        alias = tensor.detach()
        _C.TensorBase.data.__set__(alias, alias.new_empty(0))
    return alias

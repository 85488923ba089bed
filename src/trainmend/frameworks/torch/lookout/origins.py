"""Remembers which of the user's lines made each large tensor, while the engine sees operators anyway.

Once the engine sleeps, an activation is known by its node: autograd numbers them in order, and the
same operator at the same distance from the start of the same model's call is on the same line.
"""

import bisect
import sys
import weakref
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module

from trainmend.frameworks.torch.doorway import Function
from trainmend.frameworks.torch.operators import Traits, tensors_in
from trainmend.frameworks.torch.patching import hide_from_compiler
from trainmend.frameworks.torch.phases import in_backward
from trainmend.frameworks.torch.storages import is_dense
from trainmend.lookout.handlers import raised_by_job
from trainmend.lookout.places import is_users, place_at
from trainmend.lookout.post import Post
from trainmend.observed import Place
from trainmend.sizes import KIB

_C: Any = torch._C
_next_number = _C._autograd._get_sequence_nr
_LARGE = 16 * KIB
_MOST_CALLS, _MOST_SITES = 4096, 50_000
_RENAMINGS = ("unsafeview", "view", "reshapealias")  # a node that only gives its input another shape

_Line = tuple[str, int, str]  # its file, number and function


class Birth(NamedTuple):
    storage: "weakref.ref[UntypedStorage]"
    shape: tuple[int, ...]
    dtype: torch.dtype
    line: _Line | None

    @property
    def place(self) -> Place | None:
        return place_at(*self.line) if self.line else None


class Origins:
    def __init__(self, post: Post) -> None:
        self.births: dict[int, Birth] = {}  # by the identity of a storage that is alive
        self._post = post
        self._active = True
        self._calls: deque[tuple[int, int]] = deque(maxlen=_MOST_CALLS)  # a first node's number, and a model
        self._sites: dict[tuple[int, int, str], _Line | None] = {}  # by model, distance and operator
        self._trusted: dict[_Line, bool] = {}

    def around_modules(self, real: Function) -> Function:
        note = self._calls.append

        def mark_call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            note((_next_number(), id(module)))
            return real(module, *args, **kwargs)

        hide_from_compiler(mark_call, with_callees=False)
        return mark_call

    def witness(self, traits: Traits, result: Any) -> None:
        try:
            if self._active:
                with _C.DisableTorchFunction():
                    self._witness(traits, result)
        except Exception as error:
            if raised_by_job(error):
                raise
            if not isinstance(error, MemoryError):
                self._active = False
                self._post.fault("tensors", error)

    def by_node(self, node: Any) -> Place | None:
        """The line that made the node's result."""
        while node is not None and _operator_of(node) in _RENAMINGS:
            node = node.next_functions[0][0]
        if node is None or not self._calls:
            return None
        calls, number = self._calls, node._sequence_nr()
        if (index := bisect.bisect_right(calls, number, key=lambda call: call[0])) == 0:
            return None
        start, model = calls[index - 1]
        line = self._sites.get((model, number - start, _operator_of(node)))
        return place_at(*line) if line and self._is_trusted(line) else None

    def _is_trusted(self, line: _Line) -> bool:
        """Another branch could have the same operators at the same distances."""
        from trainmend.lookout.objects.mentions import Sources
        from trainmend.lookout.scene.branches import may_have_strayed

        if line not in self._trusted:
            lines = {each for each in self._sites.values() if each and each[0] == line[0]}
            source, watched = Sources(()).of(line[0]), {number for _, number, _ in lines}
            for each in lines:
                self._trusted[each] = bool(source and not may_have_strayed(source, each[1], watched))
        return self._trusted[line]

    def _witness(self, traits: Traits, result: Any) -> None:
        for tensor in tensors_in(result):
            if type(tensor) is not Tensor or not is_dense(tensor) or tensor.nbytes < _LARGE:
                continue
            storage = tensor.untyped_storage()
            birth = self.births.get(key := id(storage))
            if birth is None and not traits.writes:
                gone = weakref.ref(storage, lambda _, key=key: self.births.pop(key, None))  # type: ignore[misc]
                birth = self.births[key] = Birth(gone, tuple(tensor.shape), tensor.dtype, _users_line())
            if (
                self._calls
                and len(self._sites) < _MOST_SITES
                and torch.is_grad_enabled()
                and not in_backward()
            ):
                start, model = self._calls[-1]
                site = model, _next_number() - 1 - start, traits.name.replace("_", "")
                line = birth.line if birth else None
                if self._sites.setdefault(site, line) != line:
                    self._sites[site] = None


def _operator_of(node: Any) -> str:
    """`addmm`, for an `AddmmBackward0`."""
    return type(node).__name__.partition("Backward")[0].lower()


def _users_line() -> _Line | None:
    frame: Any = sys._getframe(3)
    while frame:
        file = frame.f_code.co_filename
        if is_users(file):
            return None if "torchinductor" in file else (file, frame.f_lineno, frame.f_code.co_name)
        if "_inductor" in file or "_aot_autograd" in file or file.startswith("<eval_with_key>"):
            return None  # compiled code keeps no true lines
        frame = frame.f_back
    return None

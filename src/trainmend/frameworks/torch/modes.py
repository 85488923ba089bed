"""The dispatch mode and the saved-tensor hooks, through which the engine sees each operator."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from trainmend.frameworks.torch.engine import Engine
from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.operators import Traits, traits_of
from trainmend.frameworks.torch.patching import hide_from_compiler, replaced
from trainmend.frameworks.torch.saved import Held, Saved
from trainmend.frameworks.torch.side_effects import UNSEEN_BYTES_PER_ELEMENT, leave_if_shy

_C: Any = torch._C
WITNESSES: list[Callable[[Traits, Any], None]] = []  # each is shown the results that the engine sees


class _Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, engine: Engine) -> None:
        TorchDispatchMode.__init__(self)
        self._engine = engine

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # otherwise torch.compile would quietly compile nothing

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `hide_from_compiler` does that, without a wrapper around every operator

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        try:
            if not isinstance(func, OpOverload):
                return func(*args, **(kwargs or {}))
            if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
                return NotImplemented  # a wrapper such as DTensor: we are called again for what it wraps
            if (traits := traits_of(func)).passive:
                return func._op(*args, **(kwargs or {}))
            result = self._engine.run(func, traits, args, kwargs or {})
            for witness in WITNESSES:
                witness(traits, result)
            return result
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise


class Switch:
    """Turns both on and off for this thread. They live on stacks that the job may use too."""

    def __init__(self, engine: Engine) -> None:
        self.on = False
        self._engine = engine
        self._mode: Any = _Operators(engine)
        self._their_hooks = 0  # counted only where PyTorch does not show its stack
        hide_from_compiler(_Operators.__torch_dispatch__, self._pack, self._unpack, Saved.__del__)

    def is_free(self) -> bool:
        """Whether the job has nothing on either stack, and is not being traced."""
        top = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)
        hooks = top(True) if top else None
        return not (
            _C._len_torch_dispatch_stack() != self.on
            or (hooks and hooks[0] != self._pack)
            or self._their_hooks
            or not _C._autograd._saved_tensors_hooks_is_enabled()
            or _C._get_tracing_state()
            or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def turn(self, on: bool) -> None:
        if on and not self.on:
            self._push()
            self._mode.__enter__()
        elif self.on and not on:
            self._mode.__exit__(None, None, None)
            _C._autograd._pop_saved_tensors_default_hooks()
        self.on = on

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        graph = torch.autograd.graph
        with contextlib.ExitStack() as stack:
            disable = self._making_way(graph.disable_saved_tensors_hooks)
            stack.enter_context(replaced(graph, "disable_saved_tensors_hooks", disable))
            if not hasattr(_C._autograd, "_top_saved_tensors_default_hooks"):  # before PyTorch 2.8
                for name, change in (("__enter__", 1), ("__exit__", -1)):
                    counting = self._counting(getattr(graph.saved_tensors_hooks, name), change)
                    stack.enter_context(replaced(graph.saved_tensors_hooks, name, counting))
            stack.callback(self.turn, False)
            yield

    def _push(self) -> None:
        _C._autograd._push_saved_tensors_default_hooks(self._pack, self._unpack)

    def _pack(self, tensor: Tensor) -> Saved | Held:
        return self._engine.pack(tensor)

    def _unpack(self, handle: Saved | Held) -> Tensor:
        try:
            tensor = self._engine.unpack(handle)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        if leave_if_shy(self._mode):
            self._engine.make_room(UNSEEN_BYTES_PER_ELEMENT * tensor.numel())
        return tensor

    def _counting(self, real: Callable[..., Any], change: int) -> Callable[..., Any]:
        @functools.wraps(real)
        def count(*args: Any) -> Any:
            result = real(*args)
            self._their_hooks += change
            return result

        return count

    def _making_way(self, disable: Callable[[str], Any]) -> Callable[[str], Any]:
        """torch.func refuses to run under saved-tensor hooks, so ours leave while it does."""

        @contextlib.contextmanager
        @functools.wraps(disable)
        def disable_hooks(error_message: str) -> Iterator[None]:
            with contextlib.ExitStack() as stack:
                try:
                    stack.enter_context(disable(error_message))
                except RuntimeError:
                    if not self.on:
                        raise
                    _C._autograd._pop_saved_tensors_default_hooks()
                    stack.callback(self._push)
                    stack.enter_context(disable(error_message))
                yield

        return disable_hooks

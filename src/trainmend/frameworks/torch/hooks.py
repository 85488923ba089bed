"""The places at which PyTorch shows the engine what the job does."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

from trainmend.frameworks.torch.engine import Engine
from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.saved import Saved
from trainmend.frameworks.torch.side_effects import UNSEEN_BYTES_PER_ELEMENT, leave_if_shy
from trainmend.frameworks.torch.storages import is_dense, is_weight, set_data

_C: Any = torch._C
COMPILES_UNDER_A_MODE = torch.__version__ >= "2.10"  # 2.9 compiles anew at every call, then gives up
# Through these, NumPy, Triton or CuPy can write to a tensor without calling an operator.
_EXPOSING = ("numpy", "data_ptr", "__dlpack__", "apply_", "map_", "map2_")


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
        return False  # `_hide_from_compiler` does that, without a wrapper around every operator

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        try:
            if not isinstance(func, OpOverload):
                return func(*args, **(kwargs or {}))
            if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
                return NotImplemented  # a wrapper such as DTensor: we are called again for what it wraps
            return self._engine.run(func, args, kwargs or {})
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise


class _SavedTensors:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def pack(self, tensor: Tensor) -> Saved:
        return self._engine.pack(tensor)

    def unpack(self, handle: Saved) -> Tensor:
        try:
            tensor = self._engine.unpack(handle)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        if leave_if_shy():
            self._engine.make_room(UNSEEN_BYTES_PER_ELEMENT * tensor.numel())
        return tensor

    def push(self) -> None:
        _C._autograd._push_saved_tensors_default_hooks(self.pack, self.unpack)

    def pop(self) -> None:
        _C._autograd._pop_saved_tensors_default_hooks()

    def making_way(self, disable: Callable[[str], Any]) -> Callable[[str], Any]:
        """torch.func refuses to run under saved-tensor hooks, so ours leave while it does."""

        @contextlib.contextmanager
        @functools.wraps(disable)
        def disable_hooks(error_message: str) -> Iterator[None]:
            with contextlib.ExitStack() as stack:
                try:
                    stack.enter_context(disable(error_message))
                except RuntimeError:
                    self.pop()
                    stack.callback(self.push)
                    stack.enter_context(disable(error_message))
                yield

        return disable_hooks


def _exposing(engine: Engine, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def expose(self: Tensor | UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, UntypedStorage):
            engine.expose(self)
        elif engine.session:
            with _C.DisableTorchFunction():
                if is_dense(self) and not is_weight(self):
                    engine.expose(self.untyped_storage())
        try:
            return method(self, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    _hide_from_compiler(expose)
    return expose


def _rebinding(engine: Engine) -> property:
    def rebind(self: Tensor, data: Tensor) -> None:
        set_data(self, data)
        if not isinstance(self, torch.nn.Parameter):
            engine.rebound(self)

    _hide_from_compiler(rebind)
    return property(_C.TensorBase.data.__get__, rebind)


def _leaving_first(
    engine: Engine, hooks: contextlib.ExitStack, real: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(real)
    def compile_without_us(*args: Any, **kwargs: Any) -> Any:
        engine.step_aside("torch.compile works with --memory only from PyTorch 2.10")
        hooks.close()
        return real(*args, **kwargs)

    return compile_without_us


def _hide_from_compiler(*functions: Any) -> None:
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextlib.contextmanager
def installed(engine: Engine) -> Iterator[None]:
    """Put `engine` in charge of this thread's training, and of the backward passes that it starts."""
    saved, graph = _SavedTensors(engine), torch.autograd.graph
    _hide_from_compiler(
        _Operators.__torch_dispatch__, saved.pack, saved.unpack, Saved.__del__, engine.before_update
    )
    with contextlib.ExitStack() as stack:
        for owner, name in (*((Tensor, name) for name in _EXPOSING), (UntypedStorage, "resize_")):
            stack.enter_context(_replaced(owner, name, _exposing(engine, getattr(owner, name))))
        stack.enter_context(_replaced(Tensor, "data", _rebinding(engine)))
        disable = saved.making_way(graph.disable_saved_tensors_hooks)
        stack.enter_context(_replaced(graph, "disable_saved_tensors_hooks", disable))
        stack.enter_context(register_optimizer_step_pre_hook(lambda *_: engine.before_update()))
        saved.push()
        stack.callback(saved.pop)
        stack.enter_context(_Operators(engine))
        stack.callback(engine.finish)
        if not COMPILES_UNDER_A_MODE:
            stack.enter_context(_replaced(torch, "compile", _leaving_first(engine, stack, torch.compile)))
        yield

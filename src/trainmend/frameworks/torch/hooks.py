"""The places at which PyTorch shows the engine what the job does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from trainmend.frameworks.torch.doorway import BACKWARD, MODULES
from trainmend.frameworks.torch.engine import Engine
from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.gate import Gate
from trainmend.frameworks.torch.modes import Switch
from trainmend.frameworks.torch.patching import hide_from_compiler, replaced
from trainmend.frameworks.torch.storages import is_dense, is_weight, set_data

_C: Any = torch._C
COMPILES_UNDER_A_MODE = torch.__version__ >= "2.10"  # 2.9 compiles anew at every call; 2.8 not at all
# Through these, NumPy, Triton or CuPy can write to a tensor without calling an operator.
_EXPOSING = ("numpy", "data_ptr", "__dlpack__", "apply_", "map_", "map2_")


def _exposing(engine: Engine, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def expose(self: Tensor | UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, UntypedStorage):
            engine.expose(self)
        elif engine.session and engine.session.keeper.count:
            with _C.DisableTorchFunction():
                if is_dense(self) and not is_weight(self):
                    engine.expose(self.untyped_storage())
        try:
            return method(self, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    hide_from_compiler(expose)
    return expose


def _rebinding(engine: Engine) -> property:
    def rebind(self: Tensor, data: Tensor) -> None:
        set_data(self, data)
        if not isinstance(self, torch.nn.Parameter):
            engine.rebound(self)

    hide_from_compiler(rebind)
    return property(_C.TensorBase.data.__get__, rebind)


def _leaving_first(
    engine: Engine, hooks: contextlib.ExitStack, real: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(real)
    def compile_without_us(*args: Any, **kwargs: Any) -> Any:
        engine.step_aside("torch.compile can keep to a budget only from PyTorch 2.10")
        hooks.close()
        return real(*args, **kwargs)

    return compile_without_us


@contextlib.contextmanager
def installed(engine: Engine) -> Iterator[None]:
    """Put `engine` in charge of this thread's training, and of the backward passes that it starts."""
    switch = Switch(engine)
    fast = None
    if engine.terms.fast:
        from trainmend.frameworks.torch.fast import Fast

        fast = Fast(engine.listener.tuned, engine.make_room)
    gate = Gate(engine, switch, fast)
    with contextlib.ExitStack() as stack:
        for owner, name in (*((Tensor, name) for name in _EXPOSING), (UntypedStorage, "resize_")):
            stack.enter_context(replaced(owner, name, _exposing(engine, getattr(owner, name))))
        stack.enter_context(replaced(Tensor, "data", _rebinding(engine)))
        stack.enter_context(MODULES.shared(gate.around_modules, inner_too=fast is not None))
        stack.enter_context(BACKWARD.shared(gate.around_backward))
        stack.enter_context(register_optimizer_step_pre_hook(gate.before_update))
        stack.enter_context(register_optimizer_step_post_hook(gate.after_update))
        stack.callback(gate.close)
        if fast:
            stack.callback(fast.close)
        stack.enter_context(switch.installed())
        stack.callback(engine.finish)
        if not COMPILES_UNDER_A_MODE:
            stack.enter_context(replaced(torch, "compile", _leaving_first(engine, stack, torch.compile)))
        # With no budget of the user's, a process that never trains a module is never slowed.
        switch.turn(engine.terms.budget is not None and switch.is_free())
        yield

"""Counts a PyTorch job's module calls, backward passes and updates."""

from typing import Any

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_post_hook

from trainmend.frameworks.torch.doorway import BACKWARD, MODULES, Function
from trainmend.frameworks.torch.patching import hide_from_compiler
from trainmend.frameworks.torch.phases import in_backward
from trainmend.lookout.counting import count_backward, count_call
from trainmend.lookout.post import Post


class _Steps:
    def __init__(self, post: Post) -> None:
        self._post = post
        hide_from_compiler(self._calling, self._backward_ended, self.updated)

    def around_modules(self, real: Function) -> Function:
        def count_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            self._calling(module)
            return real(module, *args, **kwargs)

        hide_from_compiler(count_module, with_callees=False)
        return count_module

    def around_backward(self, real: Function) -> Function:
        def count_pass(*args: Any, **kwargs: Any) -> Any:
            result = real(*args, **kwargs)
            if not is_dynamo_compiling():
                self._backward_ended()
            return result

        hide_from_compiler(count_pass, with_callees=False)
        return count_pass

    def updated(self, *_: object) -> None:
        if not is_dynamo_compiling():
            self._post.vitals.updates += 1

    def _calling(self, module: Module) -> None:
        # Ranks call a data transform, which has neither weights nor parts, unequally often.
        state = module.__dict__
        is_model = bool(state.get("_modules") or state.get("_parameters"))
        count_call(self._post, is_model and is_grad_enabled() and not in_backward())

    def _backward_ended(self) -> None:
        if not in_backward():  # a checkpoint runs a pass of its own inside the job's
            count_backward(self._post)


def install(post: Post) -> None:
    steps = _Steps(post)
    MODULES.add(steps.around_modules)
    BACKWARD.add(steps.around_backward)
    register_optimizer_step_post_hook(steps.updated)

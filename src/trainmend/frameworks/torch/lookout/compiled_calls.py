"""Notices each call of a compiled function, inside which no module's call can be seen."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from trainmend.lookout.places import without_our_frames


def _after(kind: type, then: Callable[[Any], None]) -> None:
    real = vars(kind)["__init__"]

    @functools.wraps(real)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            real(self, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        then(self)

    kind.__init__ = construct  # type: ignore[misc]


def on_compiled_calls(before: Callable[[], None], after: Callable[[], None]) -> None:
    """The compiler takes seconds to import, so it is met only as `torch.compile` picks a backend."""

    def entering() -> Callable[[], None]:
        before()
        return after

    def enlist(context: Any) -> None:
        getattr(context, "enter_exit_hooks", []).append(entering)

    @functools.cache
    def meet_the_compiler() -> None:
        if context := getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizeContext", None):
            _after(context, enlist)

    def backend_picked(_: object) -> None:
        import torch._dynamo  # noqa: F401  # as `torch.compile` is about to

        meet_the_compiler()

    for name in ("_TorchCompileInductorWrapper", "_TorchCompileWrapper"):
        if backend := getattr(torch, name, None):
            _after(backend, backend_picked)

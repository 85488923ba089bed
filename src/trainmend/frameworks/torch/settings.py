"""The global state that an operator's result depends on, so that a replay can have the same."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_C: Any = torch._C
_Switch = tuple[Callable[[], Any], Callable[[Any], object]]


def _flag(name: str) -> _Switch:
    return getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{name}")


def _precision(backend: str, kind: str) -> _Switch:
    return (
        functools.partial(_C._get_fp32_precision_getter, backend, kind),
        functools.partial(_C._set_fp32_precision_setter, backend, kind),
    )


_SWITCHES: list[_Switch] = [
    (torch.is_grad_enabled, _C._set_grad_enabled),  # some kernels return more when it is on
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    *map(_flag, ("mkldnn_enabled", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic")),
]
if torch.__version__ >= "2.9":
    _SWITCHES += [_precision(backend, kind) for backend in ("cuda", "mkldnn") for kind in ("matmul", "conv")]
else:
    _SWITCHES += map(_flag, ("float32_matmul_precision", "cudnn_allow_tf32"))
Settings = list[Any]


def current() -> Settings:
    return [get() for get, _ in _SWITCHES]


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    changes = [
        (put, old, new)
        for (_, put), old, new in zip(_SWITCHES, current(), settings, strict=True)
        if old != new
    ]
    try:
        for put, _, new in changes:
            put(new)
        yield
    finally:
        for put, old, _ in changes:
            put(old)


class Draw:
    """The state of the generator that a random operator is about to use."""

    __slots__ = ("_generator", "_state")

    def __init__(self, generator: torch.Generator | None, device: torch.device) -> None:
        if generator is None:
            generator = (
                torch.cuda.default_generators[device.index]
                if device.type == "cuda"
                else torch.default_generator
            )
        self._generator = generator
        self._state = generator.get_state()

    def rewind(self) -> None:
        self._generator.set_state(self._state)

    @contextmanager
    def again(self) -> Iterator[None]:
        """Draw the same numbers, and leave the job's own sequence where it was."""
        state = self._generator.get_state()
        self.rewind()
        try:
            yield
        finally:
            self._generator.set_state(state)

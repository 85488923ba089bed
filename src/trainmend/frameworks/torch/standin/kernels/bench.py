"""The bench on which a CUDA kernel is rehearsed: meta tensors in, and its requests for memory out.

A model of a kernel does what the real one does with memory, in the same order, and computes nothing:

    @kernel(aten.example.default)
    def _example(bench, x, dim):
        with bench.contiguous(x) as x:  # a copy if need be, given back at the end
            result = bench.empty(x.shape, x.dtype)
            bench.scratch(4 * x.size(dim))
        return result
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.geometry import blank_like

Library = Literal["cublas", "cublaslt"]
Model = TypeVar("Model", bound=Callable[..., Any])
MODELS: dict[OpOverload, Callable[..., Any]] = {}


class Request(NamedTuple):
    size: int
    tensor: Tensor | None = None  # the meta tensor that it is for; None for scratch
    fallbacks: tuple[int, ...] = ()  # smaller sizes to try in turn, if this one is refused


class Release(NamedTuple):
    request: int  # an index into `Bench.steps`


class Handle(NamedTuple):
    """The kernel uses a library that takes a workspace for good, once for each thread and stream."""

    library: Library
    size: int


class Trial(NamedTuple):
    """`cudnn.benchmark` tries every kernel for a problem, the first time that it meets it."""

    problem: Hashable
    size: int


def kernel(*operators: OpOverload) -> Callable[[Model], Model]:
    """Register a model. It is called with a `Bench`, then all of the operator's arguments by position."""

    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(operators, model))
        return model

    return register


class Bench:
    """What is still held when a model returns, and is not in its result, is given back then, last first."""

    def __init__(self, operator: OpOverload, card: Card, stock: Callable[[], Any]) -> None:
        self.operator = operator
        self.card = card
        self.stock = stock  # the result of PyTorch's own meta kernel for this call; it requests nothing
        self.steps: list[Request | Release | Handle | Trial] = []

    def take(self, tensor: Tensor) -> Tensor:
        """Request the storage of a new meta tensor."""
        self.steps.append(Request(tensor.untyped_storage().nbytes(), tensor))
        return tensor

    def empty(
        self, shape: Sequence[int], dtype: torch.dtype, layout: torch.memory_format = torch.contiguous_format
    ) -> Tensor:
        return self.take(torch.empty(shape, dtype=dtype, device="meta", memory_format=layout))

    def like(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return self.take(blank_like(tensor, dtype))

    def buffer(self, size: int) -> Tensor:
        """Request bytes, and hold them."""
        return self.empty((size,), torch.uint8)

    def dense(self, tensor: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
        """`tensor.contiguous(layout)`, held."""
        if tensor.is_contiguous(memory_format=layout):
            return tensor
        return self.empty(tensor.shape, tensor.dtype, layout)

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """`tensor.to(dtype)`, held."""
        return tensor if tensor.dtype == dtype else self.like(tensor, dtype)

    def give(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            self.steps.append(Release(self.request_of(tensor)))

    def request_of(self, tensor: Tensor) -> int:
        storage = tensor.untyped_storage()
        for index, step in enumerate(self.steps):
            if type(step) is Request and step.tensor is not None and step.tensor.untyped_storage() is storage:
                return index
        raise LookupError(f"{self.operator} never requested this tensor")

    def scratch(self, size: int, fallbacks: tuple[int, ...] = ()) -> None:
        """Request bytes, and give them straight back."""
        self.steps += Request(size, None, fallbacks), Release(len(self.steps))

    def give_copy(self, copy: Tensor, original: Tensor) -> None:
        """Give back what `dense` or `cast` returned, if it was a copy."""
        if copy is not original:
            self.give(copy)

    def handle(self, library: Library, size: int) -> None:
        if Handle(library, size) not in (step for step in self.steps if type(step) is Handle):
            self.steps.append(Handle(library, size))

    @contextlib.contextmanager
    def contiguous(
        self, tensor: Tensor, layout: torch.memory_format = torch.contiguous_format
    ) -> Iterator[Tensor]:
        if tensor.is_contiguous(memory_format=layout):
            yield tensor
        else:
            copy = self.empty(tensor.shape, tensor.dtype, layout)
            yield copy
            self.give(copy)

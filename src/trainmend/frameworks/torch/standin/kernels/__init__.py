"""What CUDA's kernels ask of the allocator: results, hidden copies, scratch and workspaces.

An operator with no model here takes the results of its meta kernel, in order, and nothing else.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch._ops import OpOverload

from trainmend.cards import Card
from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.standin.kernels import (  # noqa: F401
    attention,
    attention_choice,
    batch_norm,
    blas,
    composites,
    convolution,
    embeddings,
    fourier,
    indexing,
    layouts,
    losses,
    normalization,
    pointwise,
    recurrent,
    reductions,
    sorting,
)
from trainmend.frameworks.torch.standin.kernels.bench import MODELS, Bench, Release, Request
from trainmend.frameworks.torch.standin.kernels.lists import list_model
from trainmend.frameworks.torch.standin.kernels.stock import stock
from trainmend.frameworks.torch.standin.kernels.vision import BY_NAME


def model_for(op: OpOverload) -> Callable[..., Any] | None:
    """The operator's model: its own, or that of its family."""
    return MODELS.get(op) or BY_NAME.get(op.name()) or list_model(op)


def rehearse(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], card: Card) -> tuple[Any, Bench]:
    """The result of a call, and its requests. Tensors on the card are meta tensors; the host's are real."""
    bench = Bench(op, card, lambda: stock(op, args, kwargs))
    if model := model_for(op):
        rest = op._schema.arguments[len(args) :]
        result = model(bench, *args, *(kwargs.get(each.name, each.default_value) for each in rest))
    else:
        result = bench.stock()
    _settle(bench, tensors_in((args, list(kwargs.values()))), tensors_in(result))
    return result, bench


def _settle(bench: Bench, inputs: list[Any], outputs: list[Any]) -> None:
    """Request the results that the model has not, and give back all else that it still holds."""
    released = {step.request for step in bench.steps if type(step) is Release}
    held = {
        id(step.tensor.untyped_storage()): index
        for index, step in enumerate(bench.steps)
        if type(step) is Request and step.tensor is not None and index not in released
    }
    accounted = {id(tensor.untyped_storage()) for tensor in inputs}
    for tensor in outputs:
        storage = id(tensor.untyped_storage())
        if held.pop(storage, None) is None and storage not in accounted and tensor.is_meta:
            bench.take(tensor)
        accounted.add(storage)
    bench.steps += [Release(index) for index in reversed(held.values())]

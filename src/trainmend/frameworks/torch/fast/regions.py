"""A compiled graph as one pure operator, which the engine can see, measure and replay like any other."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Graph(NamedTuple):
    run: Callable[[list[Tensor]], Sequence[Tensor]]
    outputs: list[tuple[torch.Size, tuple[int, ...], torch.dtype]]


_GRAPHS: list[_Graph] = []  # never emptied: a tape may name a graph long after its block has gone
_LIBRARY = torch.library.Library("trainmend", "FRAGMENT")


def _run(inputs: list[Tensor], graph: int) -> list[Tensor]:
    with torch.no_grad(), torch._C._DisableAutocast():
        return list(_GRAPHS[graph].run(list(inputs)))  # inductor empties the list that it is given


def _run_without_data(inputs: list[Tensor], graph: int) -> list[Tensor]:
    return [
        torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        for shape, stride, dtype in _GRAPHS[graph].outputs
    ]


for _name, _tags in (
    ("region", ()),
    ("random_region", (torch.Tag.nondeterministic_seeded,)),
    ("region_backward", ()),
):
    _LIBRARY.define(f"{_name}(Tensor[] inputs, int graph) -> Tensor[]", tags=_tags)
    _LIBRARY.impl(_name, _run, "CompositeExplicitAutograd")
    _LIBRARY.impl(_name, _run_without_data, "Meta")


def as_operator(
    name: str, run: Callable[[list[Tensor]], Any], outputs: Sequence[Tensor]
) -> Callable[[list[Tensor]], list[Tensor]]:
    """`run`, called through `trainmend::<name>`. Its results are laid out like `outputs`."""
    operator, graph = getattr(torch.ops.trainmend, name).default, len(_GRAPHS)
    _GRAPHS.append(_Graph(run, [(output.shape, output.stride(), output.dtype) for output in outputs]))
    return lambda inputs: operator(inputs, graph)

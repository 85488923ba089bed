"""Drives dynamo for one kind of block, so that it compiles when we say and never otherwise."""

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from trainmend.frameworks.torch.fast.blocks import signature

_DYNAMO = {
    "optimize_ddp": False,  # a block is smaller than the pieces that it would cut
    "recompile_limit": 256,  # blocks that differ in a drop rate or an index each take an entry
    "skip_nnmodule_hook_guards": False,  # or a hook that is added later would never run
    "suppress_errors": False,
    "trace_numpy": False,  # it would draw NumPy's random numbers from PyTorch's generator
}
_AUTOGRAD = {
    "activation_memory_budget": 1.0,
    "donated_buffer": False,  # backward would overwrite what the engine may still need
    "enable_autograd_cache": False,
    "force_non_lazy_backward_lowering": True,  # a failure during backward would be too late to fall back
}
_INDUCTOR = {
    "comprehensive_padding": False,  # these two would make outputs differ from what the Meta kernel says
    "layout_optimization": False,
    "shape_padding": False,  # it times full-size products, outside the budget
}


def _forward(block: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return block.forward(*args, **kwargs)


class Compiler:
    def __init__(self) -> None:
        # Dynamo files its compilations under the code object, so each kind of block has one of its own.
        self._entry = types.FunctionType(_forward.__code__.replace(), globals())
        self._graphs: dict[object, Any] = {}
        self._starting: Callable[[], None] = lambda: None
        self._compiling = torch.compile(self._entry, backend=self._backend, fullgraph=True, dynamic=False)
        self.run: Callable[..., Any] = torch._dynamo.run(self._entry)  # eager where no compilation fits

    def compile_and_run(
        self, block: nn.Module, args: Sequence[Any], kwargs: dict[str, Any], starting: Callable[[], None]
    ) -> Any:
        """Calls `starting` unless an earlier compilation fits.

        If this raises, the block has had no effect: its graph is pure, and dynamo applies
        writes and Python's side effects only after the graph has run.
        """
        self._starting = starting
        with _configured(on_cpu=next(block.parameters()).is_cpu), _unmarked(block):
            return self._compiling(block, args, kwargs)

    def close(self) -> None:
        self._graphs.clear()
        torch._dynamo.eval_frame.remove_from_cache(self._entry.__code__)

    def _backend(self, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        self._starting()
        from trainmend.frameworks.torch.fast.backend import compile_graph  # inductor takes seconds to load

        # Blocks that index a cache by their own number fail each other's guards, yet give the same graph.
        key = _text(graph), signature(inputs)
        if key not in self._graphs:
            self._graphs[key] = compile_graph(graph, inputs)
        return self._graphs[key]


def _text(graph: torch.fx.GraphModule) -> object:
    """The graph without its names."""
    if graph.graph.find_nodes(op="get_attr"):
        return graph
    numbers = {node: f"%{number}" for number, node in enumerate(graph.graph.nodes)}
    return tuple(
        (node.target, repr(torch.fx.node.map_arg((node.args, node.kwargs), numbers.__getitem__)))
        for node in numbers
        if node.op != "placeholder"
    )


@contextlib.contextmanager
def _configured(on_cpu: bool) -> Iterator[None]:
    from torch._dynamo import config as dynamo
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    lowering = {**_INDUCTOR, "fallback_random": on_cpu}  # there, inductor's own generator is the slower
    configs: list[tuple[Any, Any]] = [(dynamo, _DYNAMO), (autograd, _AUTOGRAD), (inductor, lowering)]
    with contextlib.ExitStack() as stack:
        for config, values in configs:
            stack.enter_context(config.patch({key: values[key] for key in values if hasattr(config, key)}))
        yield


@contextlib.contextmanager
def _unmarked(block: nn.Module) -> Iterator[None]:
    """Dynamo leaves notes on the tensors that it meets, and `torch.save` would write them out."""
    before = [(vars(tensor), set(vars(tensor))) for tensor in (*block.parameters(), *block.buffers())]
    try:
        yield
    finally:
        for attributes, names in before:
            for name in attributes.keys() - names:
                del attributes[name]

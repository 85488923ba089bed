"""A back end for dynamo: inductor's kernels, with each graph behind one of the operators in `regions`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import BoxedBool
from torch._inductor.virtualized import V
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from trainmend.frameworks.torch.fast.regions import as_operator

# Atomic additions or racing writes: a replay might give another result.
_RACY = ("scatter", "index_put", "_unsafe_index_put", "index_add", "index_reduce", "put", "cumsum", "histc")
_Pick = Callable[[list[Tensor], list[Tensor]], Any]  # one result, from the inputs and the operator's outputs


def compile_graph(graph: GraphModule, inputs: Sequence[Any]) -> Any:
    if not all(type(value) in (Tensor, torch.nn.Parameter) for value in inputs):
        raise NotImplementedError("it takes something other than plain tensors")
    lowering = aot_autograd(
        fw_compiler=functools.partial(_lower, backward=False),
        bw_compiler=functools.partial(_lower, backward=True),
        decompositions=select_decomp_table(),
        partition_fn=compile_fx.partition_fn,
        keep_inference_input_mutations=False,  # running statistics are then written outside, by `copy_`
    )
    with enable_python_dispatcher(), V.set_fake_mode(torch._guards.detect_fake_mode(inputs)):
        return lowering(graph, inputs)


def _lower(graph: GraphModule, inputs: Sequence[Any], backward: bool) -> Callable[[list[Tensor]], list[Any]]:
    name = "region_backward" if backward else _forward_operator(graph)
    if metadata := torch._guards.TracingContext.get().fw_metadata:
        metadata.bw_donated_idxs = []  # left as None, it makes backward refuse `retain_graph=True`
    output: Any = graph.graph.output_node()
    made: list[Node] = []
    picks = [_pick(result, list(graph.graph.find_nodes(op="placeholder")), made) for result in output.args[0]]
    output.args = (tuple(made),)
    output.meta["user_visible_output_idxs"] = list(range(len(made)))  # inductor keeps the strides of these
    graph.graph.eliminate_dead_code()
    graph.recompile()
    examples = [node.meta["val"] for node in made]
    compile_fx._recursive_record_user_visible_output_idxs(graph)
    # Told of these strides, AOTAutograd would match them to the outputs that the graph had before.
    with torch._guards.TracingContext.report_output_strides():
        kernels = compile_fx.compile_fx_inner(
            graph, inputs, cudagraphs=BoxedBool(False), is_backward=backward
        )
    operator = as_operator(name, kernels, examples)

    def run(arguments: list[Tensor]) -> list[Any]:
        outputs = operator(arguments)
        results = [pick(arguments, outputs) for pick in picks]
        arguments.clear()
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _forward_operator(graph: GraphModule) -> str:
    random = False
    for node in graph.graph.nodes:
        target = node.target
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise NotImplementedError(f"{target} cannot be replayed")
        if isinstance(target, OpOverload):
            if target.namespace not in ("aten", "prims") or target.__name__.startswith(_RACY):
                raise NotImplementedError(f"{target} cannot be replayed")
            random |= torch.Tag.nondeterministic_seeded in target.tags or "inductor_seed" in target.__name__
    return "random_region" if random else "region"


def _pick(result: Any, placeholders: list[Node], made: list[Node]) -> _Pick:
    """Inputs that are handed on, and views of them, go around the operator. The rest is added to `made`."""
    if not isinstance(result, Node):
        return lambda inputs, outputs: result
    if result.op == "placeholder":
        position = placeholders.index(result)
        return lambda inputs, outputs: inputs[position]
    if _views_an_input(result):
        view: Any = result.target
        base, args, kwargs = _pick(result.args[0], placeholders, made), result.args[1:], result.kwargs
        return lambda inputs, outputs: view(base(inputs, outputs), *args, **kwargs)
    if result not in made:
        made.append(result)
    index = made.index(result)
    return lambda inputs, outputs: outputs[index]


def _views_an_input(node: Node) -> bool:
    while isinstance(node.target, OpOverload) and node.target.is_view:
        node = node.all_input_nodes[0]
    return node.op == "placeholder"

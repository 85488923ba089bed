"""Notes the tensors that pass between layers until the first backward pass, where memory mostly runs out.

Paddle's graph shows only the kinds of its nodes: neither what they keep, nor any shape.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

from trainmend.lookout.handlers import raised_by_job
from trainmend.lookout.objects.library import Block
from trainmend.lookout.places import place_of, users_frame, without_our_frames
from trainmend.lookout.post import Post
from trainmend.sizes import KIB

_LARGE = 16 * KIB
_MOST_CALLS = 5000
# From the arguments of each operator's gradient.
_KEEP_BOTH = {"Silu", "Pool2d", "Pool3d", "Elu", "Max", "Min"}
_KEEP_RESULT = {"Relu", "Relu6", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "Exp", "Sqrt", *_KEEP_BOTH}
_KEEP_INPUTS = {
    "Matmul", "Bmm", "LinearV2", "Conv2d", "Conv3d", "Conv2dTranspose", "DepthwiseConv2d", "BatchNorm",
    "LayerNorm", "GroupNorm", "InstanceNorm", "Gelu", "Swish", "Hardswish", "Mish", "LeakyRelu", "Prelu",
    "Softplus", "Multiply", "Square", "Pow", "Log", "Abs", "Sin", "Cos", *_KEEP_BOTH,
}  # fmt: skip


def _kind(node: Any) -> str:
    return str(node.name()).removesuffix("GradNode")


class Origins:
    def __init__(self, post: Post, block_of: Callable[[Any], Block | None]) -> None:
        self.compiles = False
        self._post, self._block_of = post, block_of
        self._results: dict[int, tuple[str, Block]] = {}  # by the address of a node, with its kind
        self._calls_left = _MOST_CALLS
        self._real = paddle.nn.Layer.__call__
        self._wrapper = paddle.nn.Layer.__call__ = self._noting(self._real)
        StaticFunction.__init__ = self._leaving_first(StaticFunction.__init__)
        post.after_backward.append(self.leave)

    def leave(self) -> None:
        self._calls_left = 0
        self._results.clear()
        if paddle.nn.Layer.__call__ is self._wrapper:
            paddle.nn.Layer.__call__ = self._real
        if self.leave in self._post.after_backward:
            self._post.after_backward.remove(self.leave)

    def result_of(self, node: Any) -> Block | None:
        kind, block = self._results.get(node.node_ptr(), ("", None)) if node is not None else ("", None)
        return block if block and kind == _kind(node) else None

    def saved_by(self, node: Any) -> Iterator[Block]:
        kind = _kind(node) if self._results else ""
        makers = [node] * (kind in _KEEP_RESULT) + (node.next_functions if kind in _KEEP_INPUTS else [])
        return (block for maker in makers if (block := self.result_of(maker)))

    def _noting(self, real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                given = self._note(args[1:], ()) if self._calls_left else ()
                result = real(*args, **kwargs)
                if self._calls_left:
                    is_leaf = not args[0].__dict__.get("_sub_layers") and _is_stock(args[0])
                    self._note((result,), given if is_leaf else None)
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise
            return result

        return call

    def _note(self, things: tuple[Any, ...], given: tuple[int, ...] | None) -> tuple[int, ...]:
        """Returns their addresses. One that is not among those `given` to a stock layer was made by it."""
        addresses = []
        try:
            for thing in things:
                if type(thing) is paddle.Tensor and (block := self._block_of(thing)):
                    addresses.append(block.address)
                    if block.size >= _LARGE and (node := thing.grad_fn) is not None:
                        self._remember(node, block, bool(given) and block.address not in (given or ()))
            self._calls_left -= 1
            if self._calls_left <= 0:
                self.leave()
        except Exception as error:
            if raised_by_job(error):
                raise
            self.leave()
            if not isinstance(error, MemoryError):
                self._post.fault("tensors", error)
        return tuple(addresses)

    def _remember(self, node: Any, block: Block, is_new: bool) -> None:
        known = self.result_of(node)
        if is_new or not known or known[:4] != block[:4]:
            frame = users_frame(sys._getframe()) if is_new else None
            self._results[node.node_ptr()] = _kind(node), block._replace(made_at=frame and place_of(frame))

    def _leaving_first(self, real: Callable[..., None]) -> Callable[..., None]:
        """`to_static` would read our wrapper as part of the model."""

        @functools.wraps(real)
        def prepare(*args: Any, **kwargs: Any) -> None:
            self.compiles = True
            self.leave()
            try:
                real(*args, **kwargs)
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise

        return prepare


def _is_stock(layer: Any) -> bool:
    return type(layer).__module__.startswith("paddle.")

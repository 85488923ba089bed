"""Counts a Paddle job's layer calls, backward passes and updates."""

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any

import paddle

from trainmend.lookout.counting import count_backward, count_call
from trainmend.lookout.places import without_our_frames
from trainmend.lookout.post import Post

_Function = Callable[..., Any]


def _outermost(
    real: _Function,
    inside: set[int],
    before: Callable[..., None] | None = None,
    after: Callable[..., None] | None = None,
) -> _Function:
    """`inside` holds the threads that are in such a call already."""

    @functools.wraps(real)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if (thread := get_ident()) in inside:
                return real(*args, **kwargs)
            if before:
                before(*args)
            try:
                inside.add(thread)
                result = real(*args, **kwargs)
            finally:
                inside.discard(thread)
            if after:
                after(*args)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        return result

    return call


def install(post: Post) -> None:
    in_layer: set[int] = set()
    in_backward: set[int] = set()
    in_update: set[int] = set()

    def calling(layer: Any, *_: object) -> None:
        state = layer.__dict__
        is_model = bool(state.get("_sub_layers") or state.get("_parameters"))
        count_call(post, is_model and paddle.is_grad_enabled() and get_ident() not in in_backward)

    def updated(*_: object) -> None:
        if paddle.in_dynamic_mode():
            post.vitals.updates += 1

    layer, eager, executor = paddle.nn.Layer, paddle.base.core.eager, paddle.static.Executor
    layer.__call__ = _outermost(layer.__call__, in_layer, before=calling)
    executor.run = _outermost(executor.run, in_layer, before=lambda *_: count_call(post, False))
    for name in ("run_backward", "run_partial_grad"):
        setattr(
            eager, name, _outermost(getattr(eager, name), in_backward, after=lambda *_: count_backward(post))
        )
    base = paddle.optimizer.Optimizer
    for kind in (base, *base.__subclasses__()):
        for name in {"step", "minimize"} & vars(kind).keys():
            setattr(kind, name, _outermost(vars(kind)[name], in_update, after=updated))

"""Follows a value that is not finite back to where it first appeared. It reads every layer's result."""

import enum
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from trainmend.language import Text
from trainmend.lookout.post import Post
from trainmend.lookout.steps import nan_origins as origins

_DEPTH = 4


class Flaw(enum.IntEnum):
    NONE = 0
    MINUS_INFINITY = 1  # as a mask has
    OTHER = 2


class Toolkit(Protocol):
    """What has to be asked of a framework."""

    def is_tensor(self, thing: object) -> bool: ...
    def flaw(self, tensor: Any) -> Flaw: ...
    def is_computed(self, tensor: Any) -> bool:
        """From weights, with gradients on."""

    def on_gradient(self, tensor: Any, listener: Callable[[Any], None]) -> None: ...
    def parts(self, layer: Any) -> Iterable[tuple[str, Any]]:
        """By name, at any depth, the layer itself first."""

    def own_weights(self, layer: Any) -> Iterable[tuple[str, Any]]: ...
    def gradient(self, weight: Any) -> Any: ...


@dataclass
class _Call:
    layer: Any
    model: Any  # the outermost layer
    flaw: Flaw  # of its inputs
    began: int


class _Suspect(NamedTuple):
    weight: int  # of the evidence
    found: int
    text: Text
    is_a_weight: bool = False


_MAY_BE_A_MASK, _CAME_IN, _MADE_HERE = range(3)


class _Calls(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Call] = []


class FirstNan:
    def __init__(self, post: Post, kit: Toolkit) -> None:
        self._post, self._kit = post, kit
        self._calls = _Calls()
        self._clock = 0
        self._suspect: _Suspect | None = None
        self._uses_masks = False  # the loss has been finite in spite of a minus infinity
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._users: dict[int, tuple[weakref.ref[Any], list[Callable[[], Text]]]] = {}
        self._first_in_this_pass: Callable[[], Text] | None = None
        self._spoiler: Text | None = None  # of the gradients that the weights hold, or were updated with

    def entering(self, layer: Any, inputs: object) -> None:
        stack, tensors = self._calls.stack, list(self._tensors(inputs))
        self._clock += 1
        call = _Call(layer, stack[0].layer if stack else layer, self._flaw(tensors), self._clock)
        is_news = not self._suspect or (self._suspect.weight == _MAY_BE_A_MASK and not self._suspect.found)
        if call.flaw and is_news:
            if stack:
                self._blame(stack[-1], call.flaw)
            else:
                weight = _CAME_IN if call.flaw is Flaw.OTHER else _MAY_BE_A_MASK
                self._suspect = _Suspect(weight, self._clock, origins.INPUT.fill(kind=type(layer).__name__))
        self._models[id(call.model)] = call.model
        self._follow(tensors, call)
        stack.append(call)

    def left(self, outputs: object) -> None:
        """Call this even if the layer has raised."""
        stack, tensors = self._calls.stack, list(self._tensors(outputs))
        call, flaw, suspect = stack.pop(), self._flaw(tensors), self._suspect
        self._follow(tensors, stack[-1] if stack else None)
        if flaw and not call.flaw:
            if not suspect or suspect.found < call.began:
                self._blame(call, flaw)
        elif not flaw and suspect and suspect.weight != _MADE_HERE:
            if call.flaw and suspect.weight == _CAME_IN and not stack:
                self._suspect = None  # the model expects missing values
            elif suspect.weight == _MAY_BE_A_MASK:
                self._suspect = suspect._replace(found=0)  # it has led nowhere

    def origin(self) -> Text:
        """Of the loss that has just been found not finite."""
        suspect = self._suspect
        if not suspect or not suspect.found:
            return self._spoiler if self._spoiler and self._any_weight_is_spoilt() else origins.ARITHMETIC
        return self._spoiler if suspect.is_a_weight and self._spoiler else suspect.text

    def pass_ended(self, step: int) -> None:
        """Call this once the loss has been judged."""
        if self._suspect and self._suspect.weight == _MAY_BE_A_MASK:
            self._uses_masks = True
        owner = self._owner_of_a_bad_gradient()
        if not owner:
            self._spoiler = None
        elif not self._spoiler:
            first = self._first_in_this_pass
            text = origins.SHARED if not first and self._post.membership() else origins.BACKWARD
            self._spoiler = text.fill(step=step, layer=first() if first else owner)
        self._suspect = self._first_in_this_pass = None
        self._users.clear()

    def _tensors(self, thing: object, depth: int = _DEPTH) -> Iterator[Any]:
        if self._kit.is_tensor(thing):
            yield thing
        elif depth and isinstance(thing, list | tuple | Mapping):
            for item in thing.values() if isinstance(thing, Mapping) else thing:
                yield from self._tensors(item, depth - 1)
        elif depth and hasattr(type(thing), "__dataclass_fields__"):
            yield from self._tensors(getattr(thing, "__dict__", {}), depth - 1)

    def _flaw(self, tensors: list[Any]) -> Flaw:
        worst = Flaw.NONE
        for tensor in tensors:
            flaw = self._kit.flaw(tensor)
            if flaw is Flaw.OTHER or (not self._uses_masks and self._kit.is_computed(tensor)):
                worst = max(worst, flaw)
        return worst

    def _blame(self, call: _Call, flaw: Flaw) -> None:
        weight = _MADE_HERE if flaw is Flaw.OTHER else _MAY_BE_A_MASK
        if self._suspect and self._suspect.found and self._suspect.weight >= weight:
            return
        for _, part in self._kit.parts(call.layer):
            for name, tensor in self._kit.own_weights(part):
                if self._kit.flaw(tensor):
                    text = origins.WEIGHT.fill(weight=name, layer=self._name(part, call.model))
                    self._suspect = _Suspect(_MADE_HERE, self._clock, text, is_a_weight=True)
                    return
        text = origins.FORWARD.fill(layer=self._name(call.layer, call.model))
        self._suspect = _Suspect(weight, self._clock, text)

    def _name(self, layer: Any, model: Any) -> Text:
        kind = getattr(layer, "original_name", type(layer).__name__)  # as TorchScript keeps it
        if layer is model:
            return (origins.LOSS if "Loss" in kind or "Criterion" in kind else origins.MODEL).fill(kind=kind)
        name = next((name for name, part in self._kit.parts(model) if part is layer), "?")
        return origins.LAYER.fill(name=name, kind=kind)

    def _follow(self, tensors: list[Any], user: _Call | None) -> None:
        """A tensor's gradient is the work of whoever used it, and the last to be handed it did."""
        layer, model = (weakref.ref(user.layer), weakref.ref(user.model)) if user else (None, None)

        def name() -> Text:
            return (
                self._name(layer(), model()) if layer and model and layer() is not None else origins.THE_LOSS
            )

        for tensor in filter(self._kit.is_computed, tensors):
            known = self._users.get(id(tensor))
            if known and known[0]() is tensor:
                known[1][0] = name
            else:
                self._users[id(tensor)] = weakref.ref(tensor), (last_user := [name])
                self._kit.on_gradient(tensor, self._listener(last_user))

    def _listener(self, last_user: list[Callable[[], Text]]) -> Callable[[Any], None]:
        def gradient_arrived(gradient: Any) -> None:
            try:
                if not self._first_in_this_pass and gradient is not None and self._kit.flaw(gradient):
                    self._first_in_this_pass = last_user[0]
            except Exception as error:
                self._post.fault("find-nan", error)

        return gradient_arrived

    def _weights(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each with its layer and its model."""
        for model in list(self._models.values()):
            for _, part in self._kit.parts(model):
                yield from ((weight, part, model) for _, weight in self._kit.own_weights(part))

    def _any_weight_is_spoilt(self) -> bool:
        return any(self._kit.flaw(weight) for weight, _, _ in self._weights())

    def _owner_of_a_bad_gradient(self) -> Text | None:
        for weight, layer, model in reversed(list(self._weights())):
            if (gradient := self._kit.gradient(weight)) is not None and self._kit.flaw(gradient):
                return self._name(layer, model)
        return None

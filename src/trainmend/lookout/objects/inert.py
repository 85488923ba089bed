"""Looks inside the job's objects and runs none of its code: no property, `__getattr__` or `__iter__`."""

import itertools
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

_MRO, _NAMESPACE, _MODULE, _NAME = (
    vars(type)[name].__get__ for name in ("__mro__", "__dict__", "__module__", "__name__")
)
# Where PyTorch's and Paddle's layers keep what reads as their attributes.
WEIGHT_TABLES = ("_parameters", "_buffers")
LAYER_TABLES = ("_modules", "_sub_layers")
_SEQUENCES = (list, tuple, deque)
_LONGEST_KEY = 40
_OPTIMIZED = 1  # the flag of a function's code
_UNSHARED = 3  # references: the frame's, our variable and an argument


def bases_of(kind: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = _MRO(kind)
    return bases


def title_of(kind: type) -> tuple[str, str]:
    """The class's module and name."""
    try:
        module = _MODULE(kind)
    except AttributeError:
        module = ""
    return module if type(module) is str else "", _NAME(kind)


def declared(kind: type, name: str) -> Any:
    """What the class or a base of it has under `name`, as it was written there."""
    return next((space[name] for base in bases_of(kind) if name in (space := _NAMESPACE(base))), None)


def is_a(thing: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, it does not ask a proxy for its `__class__`."""
    return issubclass(type(thing), kinds)


def own_attributes(thing: object) -> dict[str, Any]:
    """The object's `__dict__` itself if it has one, and otherwise its slots."""
    kind = type(thing)
    if is_a(thing, type):
        return dict(_NAMESPACE(thing))
    reader = declared(kind, "__dict__")
    if type(reader) in (GetSetDescriptorType, MemberDescriptorType):
        space = reader.__get__(thing)
        return space if is_a(space, dict) else {}
    slots = {}
    for base in bases_of(kind):
        if "__slots__" in (space := _NAMESPACE(base)):
            for name, reader in space.items():
                if type(reader) is MemberDescriptorType:
                    try:
                        slots[name] = reader.__get__(thing)
                    except AttributeError:
                        continue
    return slots


def tables_of(layer: object, names: tuple[str, ...]) -> dict[str, Any]:
    own = own_attributes(layer)
    tables = (dict.get(own, name) for name in names)
    return {key: value for table in tables if is_a(table, dict) for key, value in _pairs(table)}


def attribute(thing: object, name: str) -> Any:
    """None if it has none, or if only code could tell."""
    found = dict.get(own_attributes(thing), name)
    if found is None:
        found = tables_of(thing, WEIGHT_TABLES + LAYER_TABLES).get(name)
    return declared(type(thing), name) if found is None else found


def length(thing: Any) -> int | None:
    """Of a built-in container, or of a subclass of one."""
    for kind in (dict, *_SEQUENCES, set, bytearray):
        if issubclass(type(thing), kind):
            return kind.__len__(thing)
    return None


def items(thing: Any, most: int, last: bool = False) -> list[tuple[str, Any]]:
    """The first or last items of a built-in container, each with its subscript as code would write it."""
    try:
        if is_a(thing, dict):
            pairs = reversed(dict.items(thing)) if last else dict.items(thing)
            return [(_subscript(key), value) for key, value in list(itertools.islice(pairs, most))]
        for kind in _SEQUENCES:
            if is_a(thing, kind):
                size = length(thing) or 0
                if not last:
                    values = list(itertools.islice(kind.__iter__(thing), most))
                    return [(f"[{index}]", value) for index, value in enumerate(values)]
                backwards = reversed(tuple.__getitem__(thing, slice(-most, None))) if kind is tuple else None
                values = list(itertools.islice(backwards or declared(kind, "__reversed__")(thing), most))
                return [(f"[{size - 1 - index}]", value) for index, value in enumerate(values)]
    except RuntimeError:  # another thread is changing it
        pass
    return []


def attributes(thing: object, most: int) -> list[tuple[str, Any]]:
    """Each as code would write it, with a layer's weights and inner layers in place of their tables."""
    hidden = WEIGHT_TABLES + LAYER_TABLES
    own = _pairs(own_attributes(thing), most)
    pairs = [(key, value) for key, value in own if key not in hidden or not is_a(value, dict)]
    if len(pairs) < len(own):
        pairs = [*tables_of(thing, hidden).items(), *pairs]
    return [(f"[{key}]" if key.isdecimal() else f".{key}", value) for key, value in pairs[:most]]


def locals_of(frame: FrameType) -> dict[str, Any]:
    space = frame.f_locals
    if title_of(type(space)) == ("builtins", "FrameLocalsProxy"):
        return dict(_pairs(dict(space)))
    found = dict(_pairs(space)) if is_a(space, dict) else {}
    # Before Python 3.13 a function's frame keeps that copy, and so would keep a batch alive for ever.
    # It is left to a debugger, which writes it back, and to a job that has called `locals()`.
    code = frame.f_code
    if code.co_flags & _OPTIMIZED and frame.f_trace is None and sys.getrefcount(space) <= _UNSHARED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            space.pop(name, None)
    return found


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _pairs(table: Any, most: int | None = None) -> list[tuple[str, Any]]:
    return [pair for pair in list(itertools.islice(dict.items(table), most)) if type(pair[0]) is str]


def _subscript(key: object) -> str:
    is_short = (type(key) is int and key.bit_length() < 64) or (type(key) is str and len(key) <= _LONGEST_KEY)
    return f"[{key!r}]" if is_short else "[...]"

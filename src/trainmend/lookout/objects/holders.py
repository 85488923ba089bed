"""Walks from the job's variables to all that they hold, and names each thing as the code would."""

import functools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from trainmend.lookout.objects import inert
from trainmend.lookout.objects.arrays import library_of
from trainmend.lookout.places import is_ours, is_users

_PLAIN = frozenset(map(id, (int, float, bool, complex, type(None), range, CodeType, FrameType)))
_TEXT = frozenset(map(id, (str, bytes)))
_SHORT_TEXT = 1024
_MOST_ATTRIBUTES = 5000
_DEEPEST = 12


@dataclass(slots=True)
class Holder:
    """A variable, or else an attribute or an item of its `parent`."""

    thing: Any
    step: str  # such as `model`, `.cache` or `['loss']`
    parent: "Holder | None" = None
    file: str = ""  # of a variable
    code: CodeType | None = None  # of a local one
    depth: int = 0

    def path(self) -> "list[Holder]":
        """From the variable to this."""
        return [*self.parent.path(), self] if self.parent else [self]

    @property
    def name(self) -> str:
        return "".join(holder.step for holder in self.path())

    @property
    def is_item(self) -> bool:
        return self.step.startswith("[")


def users_modules() -> dict[str, dict[str, Any]]:
    """The variables of each, by its file. The script's come first."""
    found = {}
    for module in [sys.modules.get("__main__"), *list(sys.modules.values())]:
        if type(module) is ModuleType:
            file = vars(module).get("__file__")
            if type(file) is str and file.endswith(".py") and is_users(file):
                found[file] = vars(module)
    return found


def variables_of(frames: Iterable[FrameType]) -> list[Holder]:
    """The user's come first, and the outer before the inner: the first name found is the one shown."""
    frames = [frame for frame in frames if not is_ours(frame.f_code.co_filename)][::-1]
    theirs = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    spaces = {**{frame.f_code.co_filename: frame.f_globals for frame in theirs}, **users_modules()}
    found = [
        Holder(thing, name, file=file)
        for file, space in spaces.items()
        for name, thing in list(dict.items(space))
        if type(name) is str and not name.startswith("__")
    ]
    for frame in (*theirs, *(frame for frame in frames if frame not in theirs)):
        found += _locals(frame)
    return found


def walk(roots: list[Holder], most: int, width: int) -> Iterator[tuple[Holder, bool]]:
    """Breadth first, into `width` items of each container. With each holder, whether its thing is new.

    What only a library's variables hold comes last, so that the user's own names are preferred.
    """
    seen: dict[int, object] = {}  # it keeps them, or an address could be used twice
    for theirs in (True, False):
        waiting = deque(root for root in roots if _matters(root.thing) and is_users(root.file) == theirs)
        while waiting and most > 0:
            holder = waiting.popleft()
            most -= 1
            is_new = id(holder.thing) not in seen
            yield holder, is_new
            if is_new:
                seen[id(holder.thing)] = holder.thing
                if holder.depth < _DEEPEST and len(waiting) < most:
                    waiting.extend(_inside(holder, width))


def _matters(thing: Any) -> bool:
    kind = id(type(thing))
    return kind not in _PLAIN and (kind not in _TEXT or len(thing) > _SHORT_TEXT)


def _locals(frame: FrameType) -> list[Holder]:
    code = frame.f_code
    if code.co_name == "<module>":
        return []
    return [
        Holder(thing, name, None, code.co_filename, code) for name, thing in inert.locals_of(frame).items()
    ]


def _inside(holder: Holder, width: int) -> list[Holder]:
    thing, kind = holder.thing, type(holder.thing)
    parts: list[tuple[str, Any]] = []
    if kind is FunctionType:
        return _captured(thing)
    if kind is GeneratorType:
        is_theirs = thing.gi_frame and not thing.gi_running and is_users(thing.gi_code.co_filename)
        return _locals(thing.gi_frame) if is_theirs else []
    if kind is MethodType:
        parts = [(".__self__", thing.__self__)]
    elif kind is functools.partial:
        parts = [(".func", thing.func), (".args", thing.args), (".keywords", thing.keywords)]
    elif (size := inert.length(thing)) is not None:
        if size > width:
            parts = inert.items(thing, width // 2) + inert.items(thing, width // 2, last=True)
        elif size:
            parts = inert.items(thing, width)
        if size and _is_users_class(kind):
            parts += inert.attributes(thing, _MOST_ATTRIBUTES)
    elif inert.is_a(thing, type):
        parts = inert.attributes(thing, _MOST_ATTRIBUTES) if _is_users_class(thing) else []
    elif not (library_of(thing) or inert.is_a(thing, ModuleType) or _is_ours(kind)):
        parts = inert.attributes(thing, _MOST_ATTRIBUTES)
    depth = holder.depth + 1
    return [
        Holder(part, step, holder, depth=depth) for step, part in parts if _matters(part) and _is_filled(part)
    ]


def _is_filled(thing: Any) -> bool:
    """Each layer of a model has a dozen tables of hooks, nearly all of them empty."""
    return not inert.is_a(thing, dict) or dict.__len__(thing) > 0


def _captured(function: FunctionType) -> list[Holder]:
    """A hook's closure, or a default argument that is changed in place."""
    code = function.__code__
    if not is_users(code.co_filename):
        return []
    pairs = list(
        zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    )
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            pairs.append((name, cell.cell_contents))
        except ValueError:  # not yet assigned
            continue
    return [Holder(thing, name, None, code.co_filename, code) for name, thing in pairs if _matters(thing)]


def _is_ours(kind: type) -> bool:
    return inert.title_of(kind)[0].startswith("trainmend.")


def _is_users_class(kind: type) -> bool:
    name = inert.title_of(kind)[0]
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return name == "__main__" or (type(file) is str and is_users(file))

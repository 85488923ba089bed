"""Reads from the source which line made a tensor that nobody saw being made. In doubt it says nothing."""

import ast
from collections.abc import Sequence
from types import FrameType

from trainmend.lookout.leaks.keepers import additions
from trainmend.lookout.objects.holders import Holder
from trainmend.lookout.objects.library import HOST
from trainmend.lookout.objects.mentions import FUNCTIONS, Mention, Sources, spans, variable_mentions, word_of
from trainmend.observed import Place

# These never make a tensor. The next may or may not, and the last hand over one that someone else made.
_VIEWS = {
    "detach", "detach_", "view", "view_as", "squeeze", "unsqueeze", "t", "transpose", "permute", "expand",
    "expand_as", "narrow", "requires_grad_", "T", "mT", "data", "from_numpy", "Parameter",
}  # fmt: skip
_CONVERSIONS = {
    "to", "cuda", "cpu", "float", "double", "half", "bfloat16", "long", "int", "bool", "type", "type_as",
    "contiguous", "reshape", "flatten", "ravel", "numpy", "asarray", "as_tensor", "ascontiguousarray",
}  # fmt: skip
_FETCHES = {
    "next",
    "get",
    "pop",
    "popleft",
    "getattr",
    "setdefault",
    "list",
    "tuple",
    "dict",
    "choice",
    "cast",
}
_TAKE_AN_ARGUMENT = {"from_numpy", "Parameter", "asarray", "as_tensor", "ascontiguousarray"}
_MOST_HOPS = 6


class Origins:
    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._sources = Sources(frames)
        self._reached = {(frame.f_code.co_filename, frame.f_code.co_name): frame.f_lineno for frame in frames}

    def made_at(self, holder: Holder, device: str) -> Place | None:
        """The last name on the way that the user's code assigns counts: `self.fc`, for `self.fc.weight`."""
        path = holder.path()
        for index in reversed(range(len(path))):
            if path[index].is_item:
                continue
            mentions, rest = self._sources.mentions(path[index]), path[index + 1 :]
            if added := additions(mentions, [step.step for step in rest]) if rest and rest[0].is_item else []:
                return self._follow(_added(added[0]), device) if len(added) == 1 else None
            if any(mention.is_assigned for mention in mentions):
                return self._follow(self._value(mentions, None), device, filled_later=bool(rest))
        return None

    def _follow(self, value: Mention | None, device: str, filled_later: bool = False) -> Place | None:
        converted_at = None
        for _ in range(_MOST_HOPS):
            if value is None or (converted_at and value.statement is not converted_at):
                return None
            node = value.node
            word = word_of(node.func if isinstance(node, ast.Call) else node)
            if isinstance(node, ast.Name):
                value = self._value(variable_mentions(value.source, word, node), value)
            elif isinstance(node, ast.ListComp | ast.DictComp):
                value = value.at(node.elt if isinstance(node, ast.ListComp) else node.value)
            elif isinstance(node, ast.BinOp) and not isinstance(node.left, ast.List):
                return value.place
            elif isinstance(node, ast.Attribute) and word in _VIEWS:
                value = value.at(node.value)
            elif not isinstance(node, ast.Call) or word in _FETCHES:
                return None
            elif word in ("to", "cuda") and device != HOST and not filled_later:
                return value.place
            elif word in _VIEWS or word in _CONVERSIONS or (word.endswith("_") and word[0] != "_"):
                converted_at = value.statement if word in _CONVERSIONS else converted_at
                value = _subject(value, node, word)
            elif functions := _defined(value, node):
                value = _returned(value, functions)
            else:
                # An object is often given its tensors, or gathers them later. A layer makes its own.
                return value.place if not filled_later or _makes_a_layer(node) else None
        return None

    def _value(self, mentions: list[Mention], use: Mention | None) -> Mention | None:
        """What was last assigned, if that is certain."""
        stores = [each for each in mentions if each.is_assigned and not _is_reset(each)]
        stores = [each for each in stores if not isinstance(each.parent, ast.AugAssign) or each.loops()]
        if len(stores) > 1:
            stores = self._last_of(stores, use)
        if len(stores) != 1 or _is_an_argument(stores[0]):
            return None
        return _assigned(stores[0])

    def _last_of(self, stores: list[Mention], use: Mention | None) -> list[Mention]:
        """In code that runs straight down, that is the last above the line that was reached."""
        first = stores[0]
        line = use.statement.lineno if use else self._reached.get((first.source.file, first.function))
        if line is None or any(
            (each.source, each.function) != (first.source, first.function) for each in stores
        ):
            return stores
        earlier = [each for each in stores if (each.statement.end_lineno or 0) < line]
        if not earlier:
            return stores
        last = max(earlier, key=lambda each: each.node.lineno)
        blocks = (
            node for node in last.enclosing()[1:] if isinstance(node, ast.stmt) and node is not last.statement
        )
        is_sure = all(
            isinstance(block, ast.With | ast.ClassDef) or _leads_to(block, last, line) for block in blocks
        )
        loops = {loop for each in stores if each not in earlier for loop in each.loops()} - set(last.loops())
        return [last] if is_sure and not any(spans(loop, line) for loop in loops) else stores


def _leads_to(block: ast.stmt, store: Mention, line: int) -> bool:
    """Whether both lie in the same branch of it."""
    branches = (getattr(block, name, []) for name in ("body", "orelse"))
    return any(
        all(any(spans(each, at) for each in branch) for at in (store.node.lineno, line))
        for branch in branches
    )


def _is_reset(store: Mention) -> bool:
    return isinstance(getattr(store.parent, "value", None), ast.Constant) and isinstance(
        store.parent, ast.Assign
    )


def _is_an_argument(store: Mention) -> bool:
    if not isinstance(store.node, ast.Name):
        return False
    scope = store.source.scope_of(store.node.id, store.node)
    arguments = ast.walk(scope.args) if isinstance(scope, FUNCTIONS) else ()
    return any(isinstance(each, ast.arg) and each.arg == store.node.id for each in arguments)


def _assigned(store: Mention) -> Mention | None:
    statement, parent = store.statement, store.parent
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return None
    if parent is statement:
        return store.at(statement.value)
    if isinstance(parent, ast.Tuple) and store.source.parents[parent] is statement:
        if isinstance(statement.value, ast.Tuple) and len(statement.value.elts) == len(parent.elts):
            return store.at(statement.value.elts[parent.elts.index(store.node)])
        return store.at(statement.value) if isinstance(statement.value, ast.Call) else None
    return None


def _added(addition: Mention) -> Mention | None:
    statement = addition.statement
    if isinstance(statement, ast.Assign):
        return addition.at(statement.value)
    call = statement.value if isinstance(statement, ast.Expr) else None
    return addition.at(call.args[-1]) if isinstance(call, ast.Call) and call.args else None


def _subject(value: Mention, call: ast.Call, word: str) -> Mention | None:
    if word in _TAKE_AN_ARGUMENT:
        return value.at(call.args[0]) if call.args else None
    return value.at(call.func.value) if isinstance(call.func, ast.Attribute) else None


def _defined(value: Mention, call: ast.Call) -> list[ast.FunctionDef]:
    """The functions of this file that it may be calling."""
    is_own = isinstance(call.func, ast.Name) or word_of(getattr(call.func, "value", None)) == "self"
    nodes = value.source.parents if is_own else ()
    return [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == word_of(call.func)]


def _returned(value: Mention, functions: list[ast.FunctionDef]) -> Mention | None:
    results = [
        node.value for function in functions for node in ast.walk(function) if isinstance(node, ast.Return)
    ]
    return value.at(results[0]) if len(results) == 1 and results[0] else None


def _makes_a_layer(call: ast.Call) -> bool:
    """Such as `nn.Linear(...)`, unless it is given layers that were made on other lines."""
    is_one_line = call.lineno == call.end_lineno or word_of(call.func) != "Sequential"
    wraps = any(isinstance(each, ast.Starred) for each in call.args) or word_of(call.func).endswith(
        ("Parallel", "List", "Dict")
    )
    return word_of(getattr(call.func, "value", None)) == "nn" and is_one_line and not wraps

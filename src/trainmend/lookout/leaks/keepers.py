"""Reads from the source which line adds to something that grows."""

import ast
from collections.abc import Sequence

from trainmend.lookout.objects.holders import Holder
from trainmend.lookout.objects.mentions import Mention, word_of

_ADDING = {"append", "appendleft", "extend", "add", "insert", "update", "setdefault", "heappush"}
SETTING_UP = {"<module>", "__init__", "__post_init__", "setup"}


def named(holder: Holder) -> tuple[Holder, list[str]]:
    """The last variable or attribute on the way to it, and the subscripts that follow."""
    subscripts: list[str] = []
    while holder.is_item and holder.parent:
        subscripts.insert(0, holder.step)
        holder = holder.parent
    return holder, subscripts


def additions(mentions: list[Mention], subscripts: Sequence[str]) -> list[Mention]:
    """Those that put something into a container."""
    found = []
    for mention in mentions:
        if (whole := with_subscripts(mention, subscripts)) is None:
            continue
        is_keyed = whole.is_assigned and _depth(whole.node) > len(subscripts)
        is_added_to = isinstance(whole.parent, ast.AugAssign) and whole.is_assigned
        if (
            is_keyed
            or is_added_to
            or whole.method in _ADDING
            or whole.passed_to == "heappush"
            or (mention.is_assigned and _feeds_itself(mention) and not is_trimmed(mention))
        ):
            found.append(mention)
    return _one_a_line(found)


def carriers(mentions: list[Mention], subscripts: Sequence[str]) -> list[Mention]:
    """Those that give it a value which the next step will start from."""
    wholes = (with_subscripts(mention, subscripts) for mention in mentions)
    stores = [whole for whole in wholes if whole and whole.is_assigned and not detaches(whole)]
    found = [store for store in stores if _feeds_itself(store) and _outlives_a_step(store, mentions)]
    repeated = (store for store in stores if store.loops() or store.function not in SETTING_UP)
    return _one_a_line(
        found or [store for store in repeated if _outlives_a_step(store, mentions) and not _is_fresh(store)]
    )


def with_subscripts(mention: Mention, subscripts: Sequence[str]) -> Mention | None:
    """`log['a'][0]` for `log`. None if its keys are not the ones asked for."""
    wanted = iter(subscripts)
    while True:
        parent = mention.parent
        if isinstance(parent, ast.Subscript) and parent.value is mention.node:
            key, mention = parent.slice, mention.at(parent)
        elif mention.method in ("setdefault", "get") and _is_used(
            call := mention.source.parents[parent], mention
        ):
            assert isinstance(call, ast.Call)
            key, mention = call.args[0], mention.at(call)
        else:
            return mention
        step = next(wanted, "[...]")
        if (
            isinstance(key, ast.Constant)
            and type(key.value) is str
            and step not in ("[...]", f"[{key.value!r}]")
        ):
            return None


def _depth(node: ast.AST) -> int:
    """How many subscripts follow the name."""
    return 1 + _depth(node.value) if isinstance(node, ast.Subscript) else 0


def _is_used(call: ast.AST, mention: Mention) -> bool:
    further = isinstance(mention.source.parents[call], ast.Attribute | ast.Subscript)
    return further and isinstance(call, ast.Call) and bool(call.args)


def _value_of(store: Mention) -> list[ast.AST]:
    value = getattr(store.statement, "value", None)
    return list(ast.walk(value)) if value else []


def _feeds_itself(store: Mention) -> bool:
    word = word_of(store.node)
    return isinstance(store.statement, ast.AugAssign) or any(
        word_of(node) == word for node in _value_of(store)
    )


def detaches(store: Mention) -> bool:
    return any("detach" in word_of(node) or "repackage" in word_of(node) for node in _value_of(store))


def _is_fresh(store: Mention) -> bool:
    value = getattr(store.statement, "value", None)
    maker = word_of(value.func) if isinstance(value, ast.Call) else ""
    return isinstance(value, ast.Constant) or maker.startswith(("zeros", "init"))


def _outlives_a_step(store: Mention, mentions: list[Mention]) -> bool:
    """A variable that each turn of its loop sets before it reads it, as it does `loss`, does not."""
    if not isinstance(store.node, ast.Name):
        return True
    if not (loops := store.loops()):
        scope = store.source.scope_of(store.node.id, store.node)
        return getattr(scope, "name", "<module>") != store.function
    inside = (mention for mention in mentions if loops[0] in mention.enclosing())
    first = min(inside, key=lambda mention: (mention.statement.lineno, mention.is_assigned))
    return not first.is_assigned or isinstance(first.statement, ast.AugAssign)


def is_trimmed(store: Mention) -> bool:
    """`kept = kept[-100:]`, or `kept[:10] = []`."""
    if not store.is_assigned:
        return False
    value = getattr(store.statement, "value", None)
    slices = [
        store.node,
        *([value] if value else []),
        *(getattr(value, name, None) for name in ("left", "right")),
    ]
    is_sliced = any(isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice) for node in slices)
    return is_sliced and (isinstance(store.node, ast.Subscript) or _feeds_itself(store))


def _one_a_line(mentions: list[Mention]) -> list[Mention]:
    return list({(mention.source.file, mention.statement.lineno): mention for mention in mentions}.values())

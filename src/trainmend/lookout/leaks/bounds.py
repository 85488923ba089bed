"""Reads from the source whether something that grows is meant to stop, and how long the running loop is."""

import ast
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from trainmend.lookout.leaks.keepers import SETTING_UP, detaches, is_trimmed, with_subscripts
from trainmend.lookout.objects import inert
from trainmend.lookout.objects.mentions import LOOPS, Mention, Sources, spans, word_of

_REMOVING = {"pop", "popleft", "popitem", "remove", "discard", "heappop", "heapreplace", "heappushpop"}
_JOINING = {"cat", "concat", "concatenate", "stack", "vstack", "hstack"}
_FETCHING = {"__getitem__", "__getitems__"}
_PASSING_ON = {"enumerate", "tqdm", "iter"}


def is_capped(mentions: list[Mention], sites: list[Mention]) -> bool:
    """Whether the code takes things out again, minds how many there are, or adds only for a while."""
    for mention in mentions:
        whole = with_subscripts(mention, ()) or mention
        loses_an_item = whole.node is not mention.node and whole.is_deleted
        is_cut_off = (
            mention.is_assigned and detaches(mention) and _runs_again(mention) and mention not in sites
        )
        if {whole.method, whole.passed_to} & _REMOVING or loses_an_item or is_cut_off:
            return True
        if _is_counted(whole) or is_trimmed(whole):
            return True
    if any(isinstance(node, ast.Mod) for site in _keyed(sites) for node in ast.walk(site.parent)):
        return True  # a ring
    return bool(sites) and all(map(_is_for_a_while, sites))


def is_a_memo(mentions: list[Mention], sites: list[Mention]) -> bool:
    """Whether each key is stored once and then used again, as by a data set that caches itself."""
    is_looked_up = any(map(_is_looked_up, mentions))
    return any(is_looked_up or site.function in _FETCHING for site in _keyed(sites))


def releases(
    names: list[list[Mention]], sites: list[Mention], frames: Sequence[FrameType], sources: Sources
) -> list[Mention]:
    """Where the code lets go of it all, as it does of an epoch's predictions. Each name has its mentions."""
    adding = {site.statement for site in sites}
    emptied: list[Mention] = []
    rebound: list[Mention] = []
    is_held = False
    for mentions in names:
        others = [mention for mention in mentions if mention.statement not in adding]
        emptied += filter(_empties, others)
        stores = [mention for mention in others if mention.is_assigned]
        again = [store for store in stores if len(stores) > 1 or _is_repeated(store, frames, sources)]
        is_held |= bool(stores) and not again
        # An argument that is rebound at each step goes when its function returns.
        arguments = [] if stores else [each for each in mentions if each.is_assigned and _is_local(each)]
        rebound += again + [each for each in arguments if _is_called_in_a_loop(each, frames, sources)]
    return emptied if is_held else emptied + rebound


def _empties(mention: Mention) -> bool:
    whole = with_subscripts(mention, ()) or mention
    is_reset = whole.node is not mention.node and whole.is_assigned and _runs_again(whole)
    is_joined = whole.passed_to in _JOINING and not mention.loops()
    return mention.is_deleted or whole.method == "clear" or is_reset or is_joined


def steps_of_epoch(frames: Sequence[FrameType], sources: Sources, released: list[Mention]) -> int | None:
    """The turns of the loop that is running, if it will take them all and nothing is `released` before."""
    for frame in frames:
        for loop in _loops_running(frame, sources):
            leaves = any(isinstance(node, ast.Break | ast.Return | ast.Raise) for node in ast.walk(loop))
            if leaves or not isinstance(loop, ast.For):
                return None
            if any(loop in each.enclosing() or each.function != frame.f_code.co_name for each in released):
                return None
            return _turns(loop.iter, {**frame.f_globals, **inert.locals_of(frame)})
    return None


def _turns(node: ast.expr, variables: dict[str, Any]) -> int | None:
    if isinstance(node, ast.Call) and node.args:
        if word_of(node.func) in _PASSING_ON:
            return _turns(node.args[0], variables)
        limits = [_value(argument, variables) for argument in node.args]
        is_range = word_of(node.func) in ("range", "trange") and all(type(limit) is int for limit in limits)
        return len(range(*limits)) if is_range else None
    loader = _value(node, variables)
    module, name = inert.title_of(type(loader))
    sampler = inert.attribute(inert.attribute(loader, "batch_sampler"), "sampler")
    # A stock sampler has asked its data set for its length already. Any other's `__len__` may do anything.
    is_stock = name == "DataLoader" and inert.title_of(type(sampler))[0].split(".")[0] == module.split(".")[0]
    try:
        return len(loader) if is_stock else None
    except (TypeError, ValueError):  # an iterable data set
        return None


def _value(node: ast.expr, variables: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return inert.attribute(_value(node.value, variables), node.attr)
    return variables.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)


def _loops_running(frame: FrameType, sources: Sources) -> Iterator[ast.AST]:
    """Innermost first."""
    source = sources.of(frame.f_code.co_filename)
    nodes = reversed(source.parents) if source else ()
    return (node for node in nodes if isinstance(node, LOOPS) and spans(node, frame.f_lineno))


def _runs_again(mention: Mention) -> bool:
    return bool(mention.loops()) or mention.function not in SETTING_UP


def _is_local(mention: Mention) -> bool:
    node, source = mention.node, mention.source
    return isinstance(node, ast.Name) and source.scope_of(node.id, node) is not source.tree


def _is_repeated(store: Mention, frames: Sequence[FrameType], sources: Sources) -> bool:
    if store.loops():
        return True
    is_shared = not _is_local(store) and word_of(getattr(store.node, "value", None)) in ("self", "cls", "")
    return (is_shared and store.function not in SETTING_UP) or _is_called_in_a_loop(store, frames, sources)


def _is_called_in_a_loop(mention: Mention, frames: Sequence[FrameType], sources: Sources) -> bool:
    is_above = False
    for frame in frames:
        code = frame.f_code
        if is_above and next(_loops_running(frame, sources), None):
            return True
        if code.co_name == "<module>":  # which runs once
            return False
        is_above |= (code.co_filename, code.co_name) == (mention.source.file, mention.function)
    return False


def _keyed(sites: list[Mention]) -> list[Mention]:
    return [
        site for site in sites if isinstance(site.parent, ast.Subscript) and site.at(site.parent).is_assigned
    ]


def _is_counted(mention: Mention) -> bool:
    """`len(kept) < capacity`, but not the `len(kept) > 0` that only asks if there is any."""
    if mention.passed_to != "len" or isinstance(mention.statement, ast.Assert):
        return False
    test = mention.source.parents[mention.parent]
    sides = (test.left, *test.comparators) if isinstance(test, ast.Compare) else ()
    return bool(sides) and not any(isinstance(side, ast.Constant) and side.value in (0, 1) for side in sides)


def _is_looked_up(mention: Mention) -> bool:
    parent = mention.parent
    if isinstance(parent, ast.Compare):
        return mention.node in parent.comparators and isinstance(parent.ops[0], ast.In | ast.NotIn)
    is_read = isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load)
    is_tried = isinstance(mention.source.parents[mention.statement], ast.Try)
    return mention.method == "get" or (is_read and is_tried)


def _is_for_a_while(site: Mention) -> bool:
    """Under `if step < 100` or `if epoch == 0`."""
    tests = (node.test for node in site.enclosing() if isinstance(node, ast.If))
    for test in (node for each in tests for node in ast.walk(each) if isinstance(node, ast.Compare)):
        is_early = isinstance(test.ops[0], ast.Lt | ast.LtE) and bool(word_of(test.left))
        if is_early or (isinstance(test.ops[0], ast.Eq) and "epoch" in word_of(test.left)):
            return True
    return False

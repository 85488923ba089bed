"""Finds where the user's source speaks of a variable or an attribute."""

import ast
import linecache
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType

from trainmend.lookout.objects import inert
from trainmend.lookout.objects.holders import Holder, users_modules
from trainmend.lookout.places import is_users, place_at
from trainmend.observed import Place

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_MOST_FILES, _LONGEST_FILE = 40, 10_000  # that are parsed, and its lines


def word_of(node: ast.AST | None) -> str:
    """The last name in an expression: `cache` for `self.cache[0]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0)


class Source:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the job has heard them once
            self.tree = ast.parse(text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.words: dict[str, list[ast.expr]] = {}
        self._bound: dict[ast.AST, set[str]] = {}
        for node in ast.walk(self.tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.Name | ast.Attribute):
                self.words.setdefault(word_of(node), []).append(node)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """From its parent outwards."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_of(self, code: CodeType) -> ast.AST | None:
        for node in self.parents:
            if isinstance(node, FUNCTIONS) and getattr(node, "name", "<lambda>") == code.co_name:
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                if first == code.co_firstlineno:
                    return node
        return None

    def scope_of(self, word: str, node: ast.AST) -> ast.AST:
        """The function, or the module, whose variable `word` is when it is written at `node`."""
        functions = (each for each in (node, *self.around(node)) if isinstance(each, FUNCTIONS))
        return next((function for function in functions if word in self._bound_in(function)), self.tree)

    def _bound_in(self, function: ast.AST) -> set[str]:
        if function not in self._bound:
            bound, borrowed, waiting = set(), set(), list(ast.iter_child_nodes(function))
            while waiting:
                node = waiting.pop()
                if isinstance(node, ast.arg):
                    bound.add(node.arg)
                elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                    bound.add(node.id)
                elif isinstance(node, ast.Global | ast.Nonlocal):
                    borrowed.update(node.names)
                if not isinstance(node, FUNCTIONS):
                    waiting.extend(ast.iter_child_nodes(node))
            self._bound[function] = bound - borrowed
        return self._bound[function]


@dataclass(frozen=True)
class Mention:
    source: Source
    node: ast.expr

    @property
    def parent(self) -> ast.AST:
        return self.source.parents[self.node]

    @property
    def statement(self) -> ast.stmt:
        return next(node for node in self.source.around(self.node) if isinstance(node, ast.stmt))

    @property
    def function(self) -> str:
        functions = (node for node in self.source.around(self.node) if isinstance(node, FUNCTIONS))
        return next((getattr(function, "name", "<lambda>") for function in functions), "<module>")

    @property
    def place(self) -> Place:
        return place_at(self.source.file, self.node.lineno, self.function)

    @property
    def is_assigned(self) -> bool:
        return isinstance(getattr(self.node, "ctx", None), ast.Store)

    @property
    def is_deleted(self) -> bool:
        return isinstance(getattr(self.node, "ctx", None), ast.Del)

    @property
    def method(self) -> str:
        """The one that is called on it here, if any."""
        parent = self.parent
        call = self.source.parents.get(parent)
        is_called = isinstance(call, ast.Call) and call.func is parent
        return parent.attr if isinstance(parent, ast.Attribute) and is_called else ""

    @property
    def passed_to(self) -> str:
        """The function whose first argument it is, if any."""
        call = self.parent
        return word_of(call.func) if isinstance(call, ast.Call) and call.args[:1] == [self.node] else ""

    def enclosing(self) -> list[ast.AST]:
        """From its parent out to its function, which is not included."""
        found = []
        for node in self.source.around(self.node):
            if isinstance(node, FUNCTIONS):
                break
            found.append(node)
        return found

    def loops(self) -> list[ast.AST]:
        """Innermost first."""
        return [node for node in self.enclosing() if isinstance(node, LOOPS)]

    def at(self, node: ast.expr) -> "Mention":
        return Mention(self.source, node)


class Sources:
    """The user's files, each parsed when it is first needed."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        running = (frame.f_code.co_filename for frame in frames)
        self._files = [*filter(is_users, dict.fromkeys(running)), *users_modules()]
        self._parsed: dict[str, Source | None] = {}
        self._with_word: dict[str, list[Source]] = {}

    def of(self, file: str) -> Source | None:
        if file not in self._parsed and is_users(file) and len(self._parsed) < _MOST_FILES:
            lines = linecache.getlines(file)
            try:
                self._parsed[file] = Source(file, "".join(lines)) if len(lines) < _LONGEST_FILE else None
            except (SyntaxError, ValueError, RecursionError):  # it has been edited since
                self._parsed[file] = None
        return self._parsed.get(file)

    def mentions(self, holder: Holder) -> list[Mention]:
        """Of a variable or an attribute, but not of an item."""
        if holder.parent:
            return [each for each in self._attributes(holder.step[1:]) if _may_be_on(each, holder.parent)]
        if not (source := self.of(holder.file)):
            return []
        word = holder.step
        if not (inside := source.function_of(holder.code) if holder.code else source.tree):
            return []
        found = variable_mentions(source, word, inside)
        if holder.code is None:  # `state.history`, in a file that imports `state`
            module = holder.file.replace("\\", "/").removesuffix(".py").rpartition("/")[2]
            found += [each for each in self._attributes(word) if _owner_word(each) == module]
        return found

    def _attributes(self, word: str) -> list[Mention]:
        if word not in self._with_word:
            files = dict.fromkeys([*self._parsed, *self._files])
            likely = (file for file in files if f".{word}" in "".join(linecache.getlines(file)))
            self._with_word[word] = [source for file in likely if (source := self.of(file))]
        nodes = ((source, node) for source in self._with_word[word] for node in source.words.get(word, ()))
        return [Mention(source, node) for source, node in nodes if isinstance(node, ast.Attribute)]


def variable_mentions(source: Source, word: str, inside: ast.AST) -> list[Mention]:
    scope = source.scope_of(word, inside)
    names = (node for node in source.words.get(word, ()) if isinstance(node, ast.Name))
    return [Mention(source, node) for node in names if source.scope_of(word, node) is scope]


def _owner_word(mention: Mention) -> str:
    return word_of(getattr(mention.node, "value", None))


def _may_be_on(mention: Mention, owner: Holder) -> bool:
    kind = owner.thing if inert.is_a(owner.thing, type) else type(owner.thing)
    classes = {inert.title_of(base)[1] for base in inert.bases_of(kind)}
    word = _owner_word(mention)
    if word in ("self", "cls"):
        around = mention.source.around(mention.node)
        return next((node.name for node in around if isinstance(node, ast.ClassDef)), "") in classes
    named = next(holder for holder in reversed(owner.path()) if not holder.is_item)
    return word in classes or word == named.step.lstrip(".")

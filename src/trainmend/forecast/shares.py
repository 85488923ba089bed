"""The peak by the user's line, by tensor and by module."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple, TypeVar

from trainmend.forecast.peak import Held
from trainmend.forecast.places import code_of, file_of
from trainmend.forecast.result import Share
from trainmend.memory.recording import Block, Line

Key = TypeVar("Key")
_MOST = 10
_WORTH_OPENING = 0.35  # of the whole: a smaller module is not taken apart
_ALIKE = 0.1  # how far a repeated layer may be from the usual size
_WORTH_SHOWING = 0.15  # of a module: if no part of it is as large, its parts say nothing


def by_line(held: Sequence[Held]) -> tuple[Share, ...]:
    groups = _grouped(held, lambda block: block.line)
    lines = sorted((line for line in groups if line), key=lambda line: -_size(groups[line]))[:_MOST]
    return tuple(_made_at(line, groups[line]) for line in lines)


def by_tensor(held: Sequence[Held]) -> tuple[Share, ...]:
    """The largest tensors, with equal ones together."""
    groups = _grouped(held, lambda block: (block.dtype or block.operator, block.shape, block.size))
    largest = sorted(groups.values(), key=lambda group: (-group[0][1], -len(group)))[:_MOST]
    return tuple(map(_equal_tensors, largest))


def _equal_tensors(group: list[Held]) -> Share:
    block = group[0][0]
    return replace(
        _made_at(block.line if all(other.line == block.line for other, _ in group) else None, group),
        module=_in_common(other.module for other, _ in group) or None,
        tensor=f"{block.dtype}{list(block.shape)}" if block.dtype else None,
    )


def _made_at(line: Line | None, group: list[Held]) -> Share:
    share = Share(_size(group), len(group))
    return replace(share, file=file_of(line), line=line.number, code=code_of(line)) if line else share


class _Branch(NamedTuple):
    path: tuple[str, ...]
    leaves: list[tuple[list[str], int, int]]  # each module below it: its whole path, bytes and tensors

    @property
    def size(self) -> int:
        return sum(size for _, size, _ in self.leaves)


def by_module(held: Sequence[Held]) -> tuple[Share, ...]:
    """Large modules are taken apart for as long as that shows where the memory is."""
    groups = _grouped(held, lambda block: block.module)
    whole = _Branch(
        (), [(path.split("."), _size(group), len(group)) for path, group in groups.items() if path]
    )
    least = whole.size * _WORTH_OPENING
    waiting, shown = _parts(whole), []
    while waiting:
        branch = waiting.pop()
        parts = _parts(branch) if branch.size > least else []
        telling = len(branch.path) == 1 or any(part.size > branch.size * _WORTH_SHOWING for part in parts)
        if telling and any(part.path != branch.path for part in parts):
            waiting += parts
        else:
            shown.append(branch)
    shown.sort(key=lambda branch: (-branch.size, branch.path))
    return tuple(
        Share(branch.size, sum(count for _, _, count in branch.leaves), ".".join(branch.path))
        for branch in shown[:_MOST]
    )


def _parts(branch: _Branch) -> list[_Branch]:
    """Its children, and what it holds itself. Numbered children that are mostly alike are one part."""
    depth = len(branch.path)
    children: dict[tuple[str, ...], _Branch] = {}
    for leaf in branch.leaves:
        path = (*branch.path, *leaf[0][depth : depth + 1])
        children.setdefault(path, _Branch(path, [])).leaves.append(leaf)
    numbered = [child for path, child in children.items() if len(path) > depth and path[-1].isdigit()]
    usual = median(child.size for child in numbered) if numbered else 0
    alike = [child for child in numbered if abs(child.size - usual) <= usual * _ALIKE]
    if len(alike) > max(2, len(numbered) / 2):
        merged = _Branch(
            (*branch.path, "*"), [leaf for child in alike for leaf in children.pop(child.path).leaves]
        )
        children[merged.path] = merged
    return list(children.values())


def _in_common(modules: Iterable[str]) -> str:
    common = []
    for names in map(set, zip(*(module.split(".") for module in modules), strict=False)):
        if len(names) > 1 and not all(name.isdigit() for name in names):
            break
        common.append("*" if len(names) > 1 else names.pop())
    return ".".join(common)


def _grouped(held: Sequence[Held], key: Callable[[Block], Key]) -> dict[Key, list[Held]]:
    groups = defaultdict(list)
    for item in held:
        groups[key(item[0])].append(item)
    return groups


def _size(held: Iterable[Held]) -> int:
    return sum(size for _, size in held)

"""Of ranks that wait in different calls, which one left the others' path, and how."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainmend.diagnosis.ranks.groups import grouped, named
from trainmend.language import Text
from trainmend.observed import Place
from trainmend.watched import Line, Rank

_SINGLES_OUT = r"(?i)rank\w*(?:\(\))? ?==|\bis_(?:main|master|global_zero|primary|chief|local_main)"

_UNEVEN = Text(
    "An epoch has {own} batches on {who}, and {others} on the others.",
    "{who}每个 epoch 有 {own} 个 batch，而其他 rank 有 {others} 个。",
)
_LEFT_THE_LOOP = Text(
    "The loop at {loop} ended sooner on {who}, so the ranks do not take the same number of steps.",
    "{loop} 的循环在 {who}上提前结束了，各个 rank 的步数不同。",
)
_STAYED_IN_THE_LOOP = Text(
    "The loop at {loop} goes on longer on {who}, so the ranks do not take the same number of steps.",
    "{loop} 的循环在 {who}上还没结束，各个 rank 的步数不同。",
)
_ONLY_IT = Text(
    "Only {who} passed the condition at {condition}, and the call under it needs every rank.",
    "只有 {who}满足了 {condition} 的条件，而其下的调用需要所有 rank 参与。",
)
_SKIPPED = Text(
    "The call at {place} needs every rank, and {who} went past it.",
    "{place} 的调用需要所有 rank 参与，而 {who}跳过了它。",
)
_BEHIND = Text(
    "The call at {place} needs every rank, and only {who} made it.",
    "{place} 的调用需要所有 rank 参与，但只有 {who}执行了它。",
)
_OUT_OF_STEP = Text(
    "They are in the same call, but {who} has made {own} forward passes and the others {others}.",
    "它们停在同一个调用上，但 {who}已做了 {own} 次前向计算，其他 rank 是 {others} 次。",
)


class Odd(NamedTuple):
    ranks: Sequence[Rank]
    why: Text
    is_uneven: bool = False


def odd_one(ranks: Sequence[Rank]) -> Odd | None:
    """None if nothing tells them apart. With no majority, it is the one that has gone on without the rest."""
    if uneven := by_epoch_length(ranks):
        return uneven
    groups = grouped(ranks)
    if len(groups) == 1:
        return _by_count(ranks, lambda rank: rank.forwards, _OUT_OF_STEP, max)
    usual, odd = groups[0], groups[-1]
    if len(usual) == len(odd) and _strays(usual[0], odd[0]):
        usual, odd = odd, usual
    return how_they_parted(odd, usual[0])


def by_epoch_length(ranks: Sequence[Rank]) -> Odd | None:
    odd = _by_count(ranks, lambda rank: rank.epoch_length, _UNEVEN, min)
    return odd and odd._replace(is_uneven=True)


def how_they_parted(odd: Sequence[Rank], usual: Rank) -> Odd:
    who, rank = named([rank.number for rank in odd]), odd[0]
    has_done_as_much = (rank.forwards or 0) >= (usual.forwards or math.inf) and rank.batches >= usual.batches
    if loop := left_loop(rank, usual):
        if has_done_as_much:
            return Odd(odd, _SKIPPED.fill(who=who, place=usual.place))
        return Odd(odd, _LEFT_THE_LOOP.fill(who=who, loop=loop), is_uneven=True)
    if loop := left_loop(usual, rank):
        return Odd(odd, _STAYED_IN_THE_LOOP.fill(who=who, loop=loop), is_uneven=True)
    if (condition := _condition(rank, usual)) and not _condition(usual, rank):
        return Odd(odd, _ONLY_IT.fill(who=who, condition=condition))
    if _is_ahead(usual, rank) and not _condition(usual, rank):
        return Odd(odd, _BEHIND.fill(who=who, place=rank.place or rank.call))
    return Odd(odd, _SKIPPED.fill(who=who, place=usual.place or usual.call))


def left_loop(rank: Rank, other: Rank) -> Place | None:
    """The loop that `other` is still in, if `rank` is past it."""
    fork = _fork(rank, other)
    if fork and fork[0].place.line > fork[1].place.line:
        return next(iter(_blocks(fork[1], fork[0], r"(?:async )?(?:for|while)\b")), None)
    return None


def _strays(rank: Rank, other: Rank) -> bool:
    """Between two equal groups, whether `rank` is the odd one."""
    if left_loop(rank, other) or left_loop(other, rank):
        return bool(left_loop(rank, other))
    own, theirs = _condition(rank, other), _condition(other, rank)
    if condition := (None if own and theirs else own or theirs):
        # With more ranks, one that a condition singles out would be the minority.
        is_for_one = re.search(_SINGLES_OUT, condition.code) and not re.search(r"\bnot\b", condition.code)
        return bool(own) == bool(is_for_one)
    return _is_ahead(rank, other)


def _is_ahead(rank: Rank, other: Rank) -> bool:
    if rank.forwards is not None and other.forwards is not None and rank.forwards != other.forwards:
        return rank.forwards > other.forwards
    fork = _fork(rank, other)
    return bool(fork and fork[0].place.line > fork[1].place.line)


def _condition(rank: Rank, other: Rank) -> Place | None:
    """The `if` that `rank` is under and `other` is not."""
    fork = _fork(rank, other)
    if not fork:
        return None
    deeper = (header for line in rank.path[rank.path.index(fork[0]) + 1 :] for header in line.within)
    headers = [*_blocks(*fork, ""), *deeper]
    return next((header for header in headers if re.match(r"(?:if|elif|else)\b", header.code)), None)


def _fork(rank: Rank, other: Rank) -> tuple[Line, Line] | None:
    """The two lines of one function at which their stacks part."""
    for own, theirs in zip(rank.path, other.path, strict=False):
        if own.place.line != theirs.place.line or own.place.function != theirs.place.function:
            return (own, theirs) if own.place.function == theirs.place.function else None
    return None


def _blocks(own: Line, theirs: Line, kind: str) -> list[Place]:
    shared = {header.line for header in theirs.within}
    return [header for header in own.within if header.line not in shared and re.match(kind, header.code)]


def _by_count(
    ranks: Sequence[Rank],
    count: Callable[[Rank], int | None],
    why: Text,
    in_a_tie: Callable[[list[int]], int],
) -> Odd | None:
    counts = Counter(number for rank in ranks if (number := count(rank)) is not None)
    if len(counts) < 2:
        return None
    own = in_a_tie([number for number in counts if counts[number] == min(counts.values())])
    others = next(number for number, _ in counts.most_common() if number != own)
    odd = [rank for rank in ranks if count(rank) == own]
    return Odd(odd, why.fill(who=named([rank.number for rank in odd]), own=own, others=others))

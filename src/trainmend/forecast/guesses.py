"""Sizes that depend on data, in words."""

from collections.abc import Iterator, Sequence

from trainmend.forecast.places import at
from trainmend.language import Text
from trainmend.memory.recording import Guess
from trainmend.sizes import format_size

_MOST = 3
_NO_MATTER = 1.01
_SLIGHT = Text(
    "Sizes{at}{others} depend on the data, but hardly matter: at worst it needs {bound}.",
    "部分张量{at}{others}的大小取决于数据，但影响很小：最坏情况下需要 {bound}。",
)
_ELSEWHERE = Text(" and elsewhere", "等")
_SELECTION = Text(
    "{operator}{at}: taken to select {assumed:,}{most}.",
    "{operator}{at}：按选中 {assumed:,} 个元素估算{most}。",
)
_AT_MOST = Text(" of at most {most:,} elements", "，最多 {most:,} 个")
_NO_LIMIT = Text(" elements, with no known limit", "，上限未知")
_INPUT = Text(
    "Batches differ in shape{at}. The largest seen has {assumed:,} elements; a larger one takes more.",
    "各个 batch 的形状不同{at}。见到的最大的有 {assumed:,} 个元素；更大的 batch 会占用更多显存。",
)
_OTHERS = Text("Smaller ones not shown: {count}.", "另有 {count} 处较小的未列出。")
_BOUND = Text(
    "With every selection at its largest, the job needs {bound}.", "每处都取最大值时，任务需要 {bound}。"
)
_NO_BOUND = Text("No upper bound could be found.", "未能得出上限。")


def describe_guesses(guesses: Sequence[Guess], needed: int, bound: int | None) -> Iterator[Text]:
    largest: dict[object, Guess] = {}
    for guess in sorted(guesses, key=lambda guess: (guess.what != "input", -(guess.most or guess.assumed))):
        largest.setdefault(guess.line if guess.what == "selection" else "input", guess)
    if any(guess.what == "selection" and guess.most is None for guess in guesses):
        bound = None
    if bound is not None and bound <= needed * _NO_MATTER and "input" not in largest:
        first, *others = largest.values()
        yield _SLIGHT.fill(at=at(first.line), others=_ELSEWHERE if others else "", bound=format_size(bound))
        return
    for guess in list(largest.values())[:_MOST]:
        yield (_INPUT if guess.what == "input" else _SELECTION).fill(
            operator=guess.operator.removeprefix("aten.").removeprefix("aten::").partition(".")[0],
            at=at(guess.line),
            assumed=guess.assumed,
            most=_NO_LIMIT if guess.most is None else _AT_MOST.fill(most=guess.most),
        )
    if len(largest) > _MOST:
        yield _OTHERS.fill(count=len(largest) - _MOST)
    if any(guess.what == "selection" for guess in guesses):
        yield _NO_BOUND if bound is None else _BOUND.fill(bound=format_size(bound))

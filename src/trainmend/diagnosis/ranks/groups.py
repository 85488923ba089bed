"""Puts together the ranks that are in one place, and says where that is."""

from collections.abc import Sequence

from trainmend.diagnosis.signals import signal_name
from trainmend.language import Text
from trainmend.watched import Doing, Fate, Rank

_LISTED = 8

# For one rank, and for several.
_DOINGS = {
    Doing.JOINING: ("waits in the rendezvous", "wait in the rendezvous", "在等待与其他 rank 建立连接"),
    Doing.COLLECTIVE: ("waits in {call}", "wait in {call}", "在 {call} 中等待"),
    Doing.BACKWARD: ("is in backward", "are in backward", "在反向传播中"),
    Doing.READING_RESULT: ("waits for a result", "wait for a result", "在等待计算结果"),
    Doing.LOADING: ("is in the data loader", "are in the data loader", "停在数据加载器中"),
    Doing.COMPILING: ("is compiling", "are compiling", "在编译"),
    Doing.IMPORTING: ("is importing", "are importing", "在导入模块"),
    Doing.UNKNOWN: ("is running", "are running", "在运行"),
}
_EXCHANGING = (
    "waits in backward's all_reduce",
    "wait in backward's all_reduce",
    "在反向传播的 all_reduce 中等待",
)
_ELSEWHERE = ("is in {function}", "are in {function}", "在 {function} 中")
_AT_TOP_LEVEL = ("is", "are", "在主程序中")
_FATES = {
    Fate.SUSPENDED: ("is suspended", "are suspended", "被挂起了"),
    Fate.SILENT: ("has stopped answering", "have stopped answering", "已无响应"),
    Fate.FINISHED: ("has finished", "have finished", "已经跑完退出"),
    Fate.RAISED: ("raised {error}", "raised {error}", "抛出了 {error}"),
    Fate.DIED: ("has died", "have died", "已经意外退出"),
}
_THREAD_DIED = (
    "waits for a thread that died of {error}",
    "wait for a thread that died of {error}",
    "在等一个已因 {error} 退出的线程",
)
_KILLED = ("was killed by {signal}", "were killed by {signal}", "被 {signal} 杀掉了")
_EXITED = ("exited with status {status}", "exited with status {status}", "以状态码 {status} 退出了")
_THE_JOB = Text("the job", "任务")
_ONE = Text("rank {number}", "rank {number} ")
_MANY = Text("{count} ranks", "{count} 个 rank ")
_SOME = Text("ranks {numbers}", "rank {numbers} ")
_CLAUSE = Text("{who} {what}", "{who}{what}")
_AT = Text("{clause} at {place}", "{clause}（{place}）")
_UNSEEN = Text("nothing is known of {who}", "没有 {who}的任何消息")
_AND = Text("{first}; {second}", "{first}；{second}")


def grouped(ranks: Sequence[Rank]) -> list[list[Rank]]:
    """The largest group first."""
    groups: dict[object, list[Rank]] = {}
    for rank in ranks:
        groups.setdefault(
            (_predicate(rank, 1), tuple(line.place for line in rank.path), rank.loader), []
        ).append(rank)
    return sorted(groups.values(), key=lambda group: (-len(group), not group[0].waits))


def clause(group: Sequence[Rank]) -> Text:
    """Such as "7 ranks wait in all_reduce at train.py:88"."""
    rank = group[0]
    who = _MANY.fill(count=len(group)) if len(group) > 1 else named([rank.number])
    said = _CLAUSE.fill(who=who, what=_predicate(rank, len(group)))
    place = rank.scene.scopes[0].place if rank.in_thread and rank.scene and rank.scene.scopes else rank.place
    return _AT.fill(clause=said, place=place) if place else said


def sentence(ranks: Sequence[Rank], unseen: Sequence[int]) -> Text:
    groups = grouped(ranks)
    clauses = [clause(group) for group in (groups if len(groups) <= 5 else [*groups[:2], *groups[-3:]])]
    clauses += [_UNSEEN.fill(who=named(unseen))] if unseen else []
    whole = clauses[0]
    for following in clauses[1:]:
        whole = _AND.fill(first=whole, second=following)
    return whole


def named(numbers: Sequence[int | None]) -> Text:
    known = [number for number in numbers if number is not None]
    if len(known) < 2:
        return _ONE.fill(number=known[0]) if known else _THE_JOB
    return _SOME.fill(numbers=spans(known))


def spans(numbers: Sequence[int]) -> str:
    """Such as "0-2, 4-7"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return ", ".join(shown[:_LISTED]) + (", ..." if shown[_LISTED:] else "")


def _predicate(rank: Rank, count: int) -> Text:
    one, many, chinese = _forms(rank)
    return Text(one if count == 1 else many, chinese).fill(
        call=rank.call,
        function=rank.place.function if rank.place else "",
        error=rank.error.partition(":")[0].rpartition(".")[2],
        signal=signal_name(-(rank.status or 0)),
        status=rank.status,
    )


def _forms(rank: Rank) -> tuple[str, str, str]:
    if rank.in_thread:
        return _THREAD_DIED
    if rank.fate is Fate.DIED and rank.status:
        return _KILLED if rank.status < 0 else _EXITED
    if rank.fate in _FATES:
        return _FATES[rank.fate]
    if rank.doing is Doing.BACKWARD and rank.waits:
        return _EXCHANGING
    if not rank.place:
        return _DOINGS.get(rank.doing, _DOINGS[Doing.UNKNOWN])
    return _DOINGS.get(rank.doing, _AT_TOP_LEVEL if rank.place.function == "<module>" else _ELSEWHERE)

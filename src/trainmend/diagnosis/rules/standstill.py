"""A watched job whose ranks have hung, or have given up waiting for one another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.ranks.first import launcher_noticed
from trainmend.diagnosis.ranks.groups import grouped, named
from trainmend.diagnosis.ranks.odd import Odd, by_epoch_length, left_loop, odd_one
from trainmend.diagnosis.result import Confidence
from trainmend.language import Text
from trainmend.watched import Doing, Fate, Rank, Watched

_MISMATCH, _RENDEZVOUS = "distributed.rank-mismatch", "distributed.rendezvous"
_LONG_BY_NATURE = (Doing.SAVING, Doing.EVALUATING, Doing.COMPILING, Doing.IN_A_LIBRARY)

_ABSENT = Text("The others wait for {who}, which has not come.", "其他 rank 都在等 {who}，而它一直没有到。")
_ELSEWHERE = Text(
    "They do not agree on the meeting: {who} expects {own}, and the others {others}.",
    "各个 rank 的配置不一致：{who}用的是 {own}，其他 rank 用的是 {others}。",
)
_TERMS = Text("{world} ranks at {address}", "{address}（共 {world} 个 rank）")
_NO_VIEW = Text(
    "Ranks on other nodes can be seen only if every node is given the same --run-dir, on a shared file "
    "system.",
    "只有各节点都指定同一个位于共享文件系统上的 --run-dir，才能看到其他节点上的 rank。",
)
_LEFT = Text(
    "The others still had collective calls to make when {who} finished.",
    "{who}跑完退出时，其他 rank 还有集合通信要做。",
)
_PASSES = Text(
    "It made {own} forward passes, and they have made {others}.",
    "它做了 {own} 次前向计算，其他 rank 已做了 {others} 次。",
)
_HELD_UP = Text("The others wait for {who}.", "其他 rank 都在等 {who}。")
_BUSY = Text(
    "It is using the CPU, so it is in a loop or in a very long computation.",
    "它仍在占用 CPU，可能是死循环，也可能是耗时很长的计算。",
)
_IDLE = Text(
    "It is idle, so it waits for something: a lock, a file, the network or a timer.",
    "它没有占用 CPU，说明在等待某样东西：锁、文件、网络或定时器。",
)
_SAME_CALL = Text(
    "Every rank is in the same call, so none is missing.", "所有 rank 都停在同一个调用里，没有哪个缺席。"
)
_OTHER_ARGUMENTS = Text(
    "The ranks may have passed tensors of different sizes, or be in different steps of a loop.",
    "各个 rank 传入的张量大小可能不同，或者处于循环的不同轮次。",
)
_EVEN_OUT = Advice(
    Text(
        "Give every rank the same number of batches: shard with a distributed sampler, or have all ranks "
        "stop at the smallest count.",
        "让每个 rank 的 batch 数相同：用分布式 sampler 切分数据，或让所有 rank 都按最少的 batch 数结束。",
    ),
    {
        "pytorch": "DataLoader(data, batch_size, sampler=DistributedSampler(data))",
        "paddle": "DataLoader(data, batch_sampler=DistributedBatchSampler(data, batch_size))",
    },
    changes_results=True,
)
_LOOK_THERE = Advice(
    Text("Find what that line waits for, or why it does not end.", "查明那一行在等什么，或者为什么结束不了。")
)
_ALLOW_MORE = Advice(
    Text(
        "If that work is only slow, allow it more time: in --hang-after, and in the process group's timeout.",
        "如果只是这项工作本身很慢，请放宽 --hang-after 和通信组的超时时间。",
    )
)
_CONTINUE = Advice(Text("Let the process go on.", "让该进程继续运行。"), "kill -CONT PID")
_SAME_TERMS = Advice(
    Text(
        "Start every rank, with the same address, port and world size, and check that each node can reach "
        "that port.",
        "确认所有 rank 都已启动，地址、端口和总进程数一致，并且每个节点都能访问该端口。",
    )
)


def considered(watched: Watched) -> list[Rank]:
    """After the end, a rank says something only by where it was when the first of them gave up."""
    if watched.hung_for:
        return list(watched.ranks)
    noticed = launcher_noticed(watched.ranks)
    gave_up = [rank for rank in watched.ranks if rank.fate is Fate.GAVE_UP]
    ranks = []
    for rank in watched.ranks if gave_up else ():
        if rank.fate is Fate.FINISHED:
            ranks += [rank] if (rank.failed_at or rank.gone_at or 0) <= noticed else []
        elif rank.fate is Fate.GAVE_UP:
            ranks.append(rank)
        elif rank.waits or rank.still >= 1 or left_loop(rank, gave_up[0]):
            ranks.append(replace(rank, fate=Fate.RUNNING) if rank.fate is Fate.DIED else rank)
    return ranks


def standstill(ranks: Sequence[Rank], watched: Watched) -> Finding | None:
    """None if the job has ended, and its ranks say no more than its log."""
    if any(rank.doing is Doing.JOINING for rank in ranks):
        return _rendezvous(ranks, watched)
    waiting, absent = _split(ranks)
    finished = [rank for rank in absent if rank.fate is Fate.FINISHED]
    held_up = [rank for rank in absent if rank not in finished]
    if loading := [rank for rank in held_up if rank.doing is Doing.LOADING and rank.fate is Fate.RUNNING]:
        notes = [_BUSY if loading[0].computing else _IDLE, CAUSES["data.stalled"].meaning]
        return _blame("data.stalled", "certain", loading, notes, [_LOOK_THERE], usual_fixes=False)
    if waiting and held_up and all(left_loop(rank, waiting[0]) for rank in held_up):
        return _mismatch(odd_one(ranks))
    if held_up:
        return _held_up(held_up, waiting)
    if finished and waiting:
        return _left_early(finished, waiting)
    if finding := _mismatch(odd_one(waiting)):
        return finding
    if not watched.hung_for:
        return None
    if unseen := watched.unseen:
        finding = Finding(_MISMATCH, "possible", notes=[_ABSENT.fill(who=named(unseen)), _NO_VIEW])
        finding.rank = unseen[0] if len(unseen) == 1 else None
        return finding
    finding = _blame("distributed.transport", "possible", waiting, [_SAME_CALL], [])
    finding.rank = None
    finding.alternatives[_MISMATCH] = _OTHER_ARGUMENTS
    finding.check = CAUSES[_MISMATCH].checks[0]
    return finding


def _split(ranks: Sequence[Rank]) -> tuple[list[Rank], list[Rank]]:
    """Those that wait for others, and the rest. A GPU's collective can block any line that follows it."""
    able = [rank for rank in ranks if rank.fate in (Fate.RUNNING, Fate.GAVE_UP)]
    waiting = [rank for rank in able if rank.waits or rank.fate is Fate.GAVE_UP]
    spinning = [rank for rank in able if rank.computing and rank.doing is Doing.OTHER and rank.has_trained]
    for group in grouped(spinning)[:1]:
        is_ahead = group[0].collectives > min(rank.collectives for rank in ranks)
        if len(group) < len(ranks) and (2 * len(group) > len(ranks) or is_ahead):
            waiting += [rank for rank in group if rank not in waiting]
    return waiting, [rank for rank in ranks if rank not in waiting]


def _rendezvous(ranks: Sequence[Rank], watched: Watched) -> Finding:
    terms = Counter((rank.meeting, rank.world) for rank in ranks if rank.doing is Doing.JOINING)
    if len(terms) > 1:
        (usual, _), *_, (own, _) = terms.most_common()  # in a tie, rank 0 is taken to be right
        odd = [rank for rank in ranks if (rank.meeting, rank.world) == own]
        said = (_TERMS.fill(address=address or "?", world=world) for address, world in (own, usual))
        note = _ELSEWHERE.fill(who=named([rank.number for rank in odd]), own=next(said), others=next(said))
        return _blame(_RENDEZVOUS, "certain", odd, [note], [_SAME_TERMS])
    # A rank that has got through waits for the others in its first collective.
    late = [rank for rank in ranks if not rank.waits]
    missing = [*(rank.number for rank in late), *watched.unseen]
    notes = [_ABSENT.fill(who=named(missing))] if missing else []
    notes += [] if late else [CAUSES[_RENDEZVOUS].meaning, *([_NO_VIEW] if missing else [])]
    finding = _blame(_RENDEZVOUS, "likely", late or ranks, notes, [_LOOK_THERE if late else _SAME_TERMS])
    finding.rank, finding.usual_fixes = missing[0] if len(missing) == 1 else None, False
    return finding


def _held_up(ranks: Sequence[Rank], waiting: Sequence[Rank]) -> Finding:
    odd = grouped(ranks)[-1]
    rank = odd[0]
    cause = _MISMATCH if waiting else "job.hung"
    notes = [_HELD_UP.fill(who=named([each.number for each in odd]))] if waiting else []
    if rank.fate is not Fate.RUNNING:
        fixes = [_CONTINUE] if rank.fate is Fate.SUSPENDED else []
        return _blame(cause, "likely", odd, notes, fixes, usual_fixes=not fixes)
    fixes = [_ALLOW_MORE, _LOOK_THERE] if rank.doing in _LONG_BY_NATURE else [_LOOK_THERE]
    notes.append(_BUSY if rank.computing else _IDLE)
    return _blame(cause, "likely", odd, notes, fixes if waiting else [])


def _left_early(finished: Sequence[Rank], waiting: Sequence[Rank]) -> Finding:
    if finding := _mismatch(by_epoch_length([*finished, *waiting])):
        return finding
    notes = [_LEFT.fill(who=named([rank.number for rank in finished]))]
    own, others = finished[0].forwards, waiting[0].forwards
    is_uneven = bool(own and others and own < others)
    notes += [_PASSES.fill(own=own, others=others)] if is_uneven else []
    odd = waiting if len(waiting) < len(finished) else finished
    return _blame(_MISMATCH, "likely", odd, notes, [_EVEN_OUT] if is_uneven else [])


def _mismatch(odd: Odd | None) -> Finding | None:
    return odd and _blame(_MISMATCH, "likely", odd.ranks, [odd.why], [_EVEN_OUT] if odd.is_uneven else [])


def _blame(
    cause: str,
    confidence: Confidence,
    ranks: Sequence[Rank],
    notes: list[Text],
    fixes: list[Advice],
    usual_fixes: bool = True,
) -> Finding:
    finding = Finding(cause, confidence, notes=notes, fixes=fixes, usual_fixes=usual_fixes)
    finding.rank = ranks[0].number if len(ranks) == 1 else None
    finding.place = ranks[0].place if ranks else None
    return finding

"""A watched job whose ranks never all met."""

from collections import Counter
from collections.abc import Callable, Sequence

from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.ranks.blame import LOOK_THERE, NO_VIEW, blame
from trainmend.diagnosis.ranks.groups import named
from trainmend.language import Text
from trainmend.watched import Doing, Fate, Rank, Watched

_RENDEZVOUS = "distributed.rendezvous"

_ABSENT = Text("The others wait for {who} to join.", "其他 rank 都在等 {who}加入。")
_ELSEWHERE = Text(
    "They do not agree on the meeting: {who} expects {own}, and the others {others}.",
    "各个 rank 的配置不一致：{who}用的是 {own}，其他 rank 用的是 {others}。",
)
_TERMS = Text("{world} ranks at {address}", "{address}（共 {world} 个 rank）")
_SAME_TERMS = Advice(
    Text(
        "Start every rank, with the same address, port and world size, and check that each node can reach "
        "that port.",
        "确认所有 rank 都已启动，地址、端口和总进程数一致，并且每个节点都能访问该端口。",
    )
)
_ALL_MUST_JOIN = Advice(
    Text(
        "Have every rank join before any of them exits, or start fewer ranks.",
        "让每个 rank 都先加入通信组再退出，或者少启动几个 rank。",
    )
)
_JOIN_FIRST = Advice(
    Text(
        "If its start is only slow, join first and do that work afterwards, or allow more time.",
        "如果它只是启动得慢，可以先加入通信组再做这些工作，或者放宽超时时间。",
    )
)


def rendezvous(ranks: Sequence[Rank], watched: Watched) -> Finding:
    joining = [rank for rank in ranks if rank.doing is Doing.JOINING]
    if finding := _disagreement(joining, lambda rank: (rank.meeting.rpartition(":")[2], rank.world)):
        return finding
    # A rank that has got through waits for the others in its first collective.
    late = [rank for rank in ranks if not rank.waits]
    missing = [*(rank.number for rank in late), *watched.unseen]
    # One machine may go by several names, so a difference there counts only if nothing else explains it.
    if not missing and (finding := _disagreement(joining, lambda rank: rank.meeting)):
        finding.confidence = "likely"
        return finding
    notes = [_ABSENT.fill(who=named(missing))] if missing else []
    if not late:
        notes += [CAUSES[_RENDEZVOUS].meaning, *([NO_VIEW] if missing else [])]
        fixes = [_SAME_TERMS]
    else:
        fixes = [_ALL_MUST_JOIN] if late[0].fate is Fate.FINISHED else [LOOK_THERE, _JOIN_FIRST]
    finding = blame(_RENDEZVOUS, "likely", late or ranks, notes, fixes, usual_fixes=False)
    finding.rank = missing[0] if len(missing) == 1 else None
    return finding


def _disagreement(joining: Sequence[Rank], terms: Callable[[Rank], object]) -> Finding | None:
    counts = Counter(map(terms, joining)).most_common()  # in a tie, rank 0 is taken to be right
    if len(counts) < 2:
        return None
    usual = next(rank for rank in joining if terms(rank) == counts[0][0])
    odd = [rank for rank in joining if terms(rank) == counts[-1][0]]
    own, others = (_TERMS.fill(address=rank.meeting or "?", world=rank.world) for rank in (odd[0], usual))
    note = _ELSEWHERE.fill(who=named([rank.number for rank in odd]), own=own, others=others)
    return blame(_RENDEZVOUS, "certain", odd, [note], [_SAME_TERMS], usual_fixes=False)

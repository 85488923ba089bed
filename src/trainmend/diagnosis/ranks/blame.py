"""What the findings about ranks have in common."""

from collections.abc import Sequence

from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.result import Confidence
from trainmend.language import Text
from trainmend.watched import Rank

NO_VIEW = Text(
    "Ranks on other nodes can be seen only if every node is given the same --run-dir, on a shared file "
    "system.",
    "只有各节点都指定同一个位于共享文件系统上的 --run-dir，才能看到其他节点上的 rank。",
)
LOOK_THERE = Advice(
    Text("Find what that line waits for, or why it does not end.", "查明那一行在等什么，或者为什么结束不了。")
)


def blame(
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

"""A shape error with a 0 in it is not about shapes: something upstream selected nothing."""

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.catalogue.data import COUNT_EMPTY_SAMPLES
from trainmend.diagnosis.finding import Finding
from trainmend.facts import Activity, Fact
from trainmend.language import Text

_ZERO = Text(
    "This is not a shape mismatch: the 0 in {shape} means that the tensor is empty.",
    "这不是形状不匹配：{shape} 中的 0 表示张量是空的。",
)
_NOTHING_ASSIGNED = Text(
    "Target assignment selected nothing for this batch.", "目标分配在这个 batch 上没有选出任何目标。"
)
_TWO_WAYS = Text(
    "There are two ways to get there: the batch has no boxes, or it has boxes and none of them matches one "
    "level's anchors.",
    "有两种可能：这个 batch 里没有任何标注框；或者有框，但没有一个与某一层的 anchor 匹配。",
)
_SMALL_BATCH = Text("Each is likelier in a small batch.", "batch 越小，这两种情况越容易出现。")
_THIS_BATCH = Text(
    "Each is likelier in a small batch, and yours is {batch}.",
    "batch 越小，这两种情况越容易出现，而你的 batch size 是 {batch}。",
)
_GUARD = Advice(
    Text(
        "Guard the loss: on each level, test for emptiness after matching targets to anchors, not only "
        "before. An empty level has no positives, and still has its background loss.",
        "在损失函数里加保护：每一层都要在目标与 anchor 匹配之后判断是否为空，而不只是在匹配之前。"
        "为空的层没有正样本，但背景损失照常计算。",
    ),
    "if MATCHED_TARGETS.shape[0] == 0:\n    RESULTS.append(EMPTY)\n    continue",
)
_LARGER_BATCH = Advice(
    Text(
        "A larger batch, or anchors fitted to your boxes, makes it rarer but does not rule it out.",
        "加大 batch size 或按你的标注框重新聚类 anchor，可以降低出现的概率，但不能杜绝。",
    ),
    changes_results=True,
)
_DROPPING = Text(
    "Dropping images that have no boxes: a batch with boxes can still match nothing on one level.",
    "删掉没有标注框的图片：即使 batch 里有框，也可能在某一层上一个都匹配不到。",
)


def shapes_differ(case: Case, symptom: Fact) -> Finding:
    if symptom.text("empty_shape"):
        return empty_tensor(case, symptom)
    return Finding("model.shape-mismatch", "likely")


def empty_tensor(case: Case, symptom: Fact) -> Finding:
    finding = Finding("data.empty-batch", "likely")
    cause = CAUSES[finding.cause]
    if shape := symptom.text("empty_shape"):
        finding.notes.append(_ZERO.fill(shape=shape))
    if not (case.failure and case.failure.passes_through(Activity.ASSIGNING_TARGETS)):
        finding.notes.append(cause.meaning)
        return finding
    is_small = case.batch_size and case.batch_size <= 16
    finding.summary = _NOTHING_ASSIGNED
    finding.notes += [_TWO_WAYS, _THIS_BATCH.fill(batch=case.batch_size) if is_small else _SMALL_BATCH]
    finding.fixes = [_GUARD, COUNT_EMPTY_SAMPLES, _LARGER_BATCH]
    finding.will_not_help = [_DROPPING, *cause.will_not_help]
    finding.usual_fixes = False
    return finding

"""Tells the ways to run out of device memory apart, by the message's figures and the phase."""

from dataclasses import replace
from itertools import pairwise

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.rules.activations import PHASES, keep_fewer_activations
from trainmend.diagnosis.rules.card import Card, taken_before_the_start
from trainmend.diagnosis.rules.model_state import model_state
from trainmend.facts import Fact, Kind, Phase
from trainmend.language import Text
from trainmend.sizes import GIB, format_size

_LARGER_THAN_MOST_CARDS = 64 * GIB
_WARMED_UP = 50  # steps: a job of steady size has reached its peak long before

_FAILED = Text("Memory ran out {phase}.", "{phase}显存耗尽。")
_ASKED = Text("It asked for {requested}.", "本次申请 {requested}。")
_ASKED_OF = Text(
    "It asked for {requested} on a card of {capacity}.", "本次申请 {requested}，显卡总容量 {capacity}。"
)
_ASKED_WITH = Text(
    "It asked for {requested}, with {free} free of {capacity}.",
    "本次申请 {requested}，而 {capacity} 中只剩 {free}。",
)
_OTHERS = Text(
    "This job's tensors take only {allocated}. About {others} is held outside its allocator.",
    "本任务的张量只占 {allocated}，另有约 {others} 不在它的分配器名下。",
)
_UNUSED = Text(
    "{cached} was reserved and unused, more than the request.",
    "已预留却未使用的显存有 {cached}，比本次申请的还多。",
)
_CAPPED = Text(
    "The process is capped at {allowed}, and the card had {free} free. Raising the cap may be enough.",
    "该进程的显存被限制在 {allowed}，而显卡还有 {free} 空闲，调高上限也许就够了。",
)
_GREW = Text("Memory in use grew from {first} to {last}.", "显存占用从 {first} 涨到了 {last}。")
_NO_CONTEXT = Text(
    "CUDA itself was refused memory before the job had trained, so the card was probably full already.",
    "任务还没开始训练，CUDA 自身就申请不到显存，显卡很可能本来就是满的。",
)
_BATCH_KEPT = Text(
    "Recomputation can keep the batch size at {batch}, for about one more forward pass a step.",
    "使用重计算可以保持 batch size 为 {batch}，代价是每步大约多一次前向计算。",
)
_ALREADY_ON = {
    "mixed-precision": Text(
        "Turning on mixed precision: the log shows that it is on already.", "开启混合精度：日志显示已经开启。"
    ),
    "recompute": Text(
        "Turning on recomputation: the log shows that it is on already.", "开启重计算：日志显示已经开启。"
    ),
}
_MAY_BE_SHARED = Text(
    "The log does not show how much of the card this job had. Another process may hold part of it.",
    "日志没有显示本任务占了多少显存，可能有其他进程占用了一部分。",
)
_MAY_LEAK = Text(
    "Earlier steps fitted. Unless this batch was unusually large, memory is growing from step to step.",
    "之前的若干步都放得下。除非这个 batch 特别大，否则就是显存在逐步增长。",
)
_MAY_BE_STATE = Text(
    "If it fails with a batch of 1 as well, the weights, gradients and optimizer state are what does not "
    "fit.",
    "如果 batch size 为 1 时也失败，那么放不下的是权重、梯度和优化器状态。",
)
_MAY_BE_SIZE = Text(
    "The step may simply need more memory than the card has.",
    "也可能这一步所需的显存本来就超过了显卡的容量。",
)


def allocation_failed(case: Case, symptom: Fact) -> Finding:
    card = Card.at_failure(case, symptom)
    finding = taken_before_the_start(case) or _by_figures(case, card) or _by_phase(case, symptom, card)
    finding.notes[:0] = _what_happened(case, card)
    if case.native_phase:
        finding.evidence.insert(0, case.native_phase.source)
    if card.is_capped and not case.is_on("budget"):
        finding.alternatives["gpu-memory.preallocation"] = _CAPPED.fill(
            allowed=format_size(card.allowed or 0), free=format_size(card.free or 0)
        )
    if card.available is None and finding.cause in ("gpu-memory.activations", "gpu-memory.resident-data"):
        finding.alternatives["gpu-memory.other-process"] = _MAY_BE_SHARED
    return finding


def _by_figures(case: Case, card: Card) -> Finding | None:
    is_huge = card.share_requested > 1 if card.capacity else (card.requested or 0) > _LARGER_THAN_MOST_CARDS
    if is_huge and case.phase is Phase.UPLOAD:
        resident = CAUSES["gpu-memory.resident-data"]
        return Finding(
            "gpu-memory.oversized-tensor",
            "likely",
            notes=[resident.meaning],
            fixes=[*resident.fixes],
            usual_fixes=False,
        )
    if is_huge and case.phase is not Phase.PARAMETERS:
        finding = _explained("gpu-memory.oversized-tensor")
        finding.alternatives["gpu-memory.activations"] = _MAY_BE_SIZE
        return finding
    if others := card.held_by_others:
        note = _OTHERS.fill(allocated=format_size(card.allocated or 0), others=format_size(others))
        return _explained("gpu-memory.other-process", note)
    if card.is_fragmented:
        finding = _explained("gpu-memory.fragmentation", _UNUSED.fill(cached=format_size(card.cached or 0)))
        finding.alternatives["gpu-memory.activations"] = _MAY_BE_SIZE
        return finding
    return _growth(case)


def _growth(case: Case) -> Finding | None:
    readings = case.facts.all(Kind.MEMORY_READING)
    sizes = [reading.number("used") or 0 for reading in readings]
    # The first step adds gradients and optimizer state, so its rise proves nothing.
    rises = [after > before for before, after in pairwise(sizes[1:])]
    if len(rises) < 2 or sum(rises) < 0.8 * len(rises) or sizes[-1] < 1.2 * sizes[1]:
        return None
    finding = _explained(
        "gpu-memory.leak", _GREW.fill(first=format_size(sizes[0]), last=format_size(sizes[-1]))
    )
    finding.cite(readings[0], readings[-1])
    return finding


def _by_phase(case: Case, symptom: Fact, card: Card) -> Finding:
    if case.phase in (Phase.PARAMETERS, Phase.OPTIMIZER, Phase.CHECKPOINT):
        return model_state(case, card)
    is_one_batch = case.phase is Phase.UPLOAD and 0 < card.share_requested < 0.1
    is_data = case.phase in (Phase.UPLOAD, Phase.DATA) and not is_one_batch
    if is_data and not case.steps and not symptom.text("below_allocator"):
        return _explained("gpu-memory.resident-data")
    in_a_step = case.phase in (Phase.FORWARD, Phase.BACKWARD, Phase.EVALUATION) or case.steps
    if symptom.text("below_allocator") and not in_a_step:
        if case.facts.first(Kind.FEATURE_MAP):  # the network had just been laid out
            return replace(model_state(case, card), confidence="possible")
        alternatives = {"gpu-memory.activations": _MAY_BE_SIZE, "gpu-memory.model-state": _MAY_BE_STATE}
        return Finding("gpu-memory.other-process", "possible", notes=[_NO_CONTEXT], alternatives=alternatives)
    return _activations(case, card)


def _activations(case: Case, card: Card) -> Finding:
    finding = _explained("gpu-memory.activations")
    finding.fixes = keep_fewer_activations(case, card.available)
    for name, text in _ALREADY_ON.items():
        if case.is_on(name):
            finding.will_not_help.append(text)
            finding.cite(case.setting(name))
    if case.batch_size and case.phase is not Phase.EVALUATION and not case.is_on("recompute"):
        finding.notes.append(_BATCH_KEPT.fill(batch=case.batch_size))
        finding.cite(case.setting("batch-size"))
    ran_long = case.reached("step") > _WARMED_UP or case.reached("epoch") > 1 or len(case.steps) > 2
    if ran_long and case.phase is not Phase.EVALUATION:
        finding.confidence = "possible"
        finding.alternatives["gpu-memory.leak"] = _MAY_LEAK
        finding.check = CAUSES["gpu-memory.leak"].checks[0]
    elif case.phase in (None, Phase.UPLOAD):
        finding.confidence = "possible"
        finding.alternatives["gpu-memory.model-state"] = _MAY_BE_STATE
    return finding


def _explained(cause: str, *notes: Text) -> Finding:
    return Finding(cause, "likely", notes=[*notes, CAUSES[cause].meaning])


def _what_happened(case: Case, card: Card) -> list[Text]:
    notes = [_FAILED.fill(phase=PHASES[case.phase])] if case.phase else []
    if card.requested:
        template = _ASKED if not card.capacity else _ASKED_OF if card.free is None else _ASKED_WITH
        sizes = {name: format_size(getattr(card, name) or 0) for name in ("requested", "capacity", "free")}
        notes.append(template.fill(**sizes))
    return notes

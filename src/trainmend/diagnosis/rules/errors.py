"""Exceptions that no signature knows, and errors that only point at another one."""

import shlex

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.catalogue.data import LOAD_IN_THE_MAIN_PROCESS, RUN_SYNCHRONOUSLY
from trainmend.diagnosis.failure import Failure
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.symptoms import SYMPTOMS, Weight
from trainmend.facts import Fact
from trainmend.language import Text

_UNFAMILIAR = Text(
    "The run ended with {name}, for a reason that trainmend does not know.",
    "任务因 {name} 而终止，trainmend 不认识这个错误。",
)
_START_THERE = Text(
    "The exception's message and the line that raised it are the place to start.",
    "请从异常信息和抛出它的那一行代码入手。",
)
_CUT_SHORT = Text(
    "The log shows a stack, but stops before the exception.", "日志里有调用栈，但在异常信息之前就中断了。"
)
_SEND_THE_REST = Advice(
    Text(
        "Explain the log again with the lines after the last frame: they name the error.",
        "请带上最后一帧之后的那几行再分析一次，错误信息就在那里。",
    )
)
_IN_A_LIBRARY = Text(
    "It was raised inside a library, which may be another version than the code expects.",
    "异常是在库的内部抛出的，库的版本可能与代码所需的不一致。",
)
_LOGGED_BEFORE = Text(
    "Line {line} reports this, and the exception may follow from it.",
    "第 {line} 行报告了这个问题，异常可能由它引起。",
)
_ASSERTION = Text(
    "A GPU kernel's assertion failed, most often on an index out of range. GPU errors surface late, so the "
    "stack may show an innocent line.",
    "GPU kernel 里的断言失败了，最常见的原因是下标越界。GPU 的错误是延迟报告的，"
    "调用栈指向的那一行不一定有问题。",
)
_MAY_BE_NAN = Text(
    "Losses on probabilities assert that their input is between 0 and 1, which NaN is not.",
    "基于概率的损失会断言输入在 0 到 1 之间，NaN 会触发该断言。",
)
_ILLEGAL = Text(
    "A GPU kernel touched memory that is not its own. GPU errors surface late, so the stack may show an "
    "innocent line.",
    "有 GPU kernel 访问了不属于它的显存。GPU 的错误是延迟报告的，调用栈指向的那一行不一定有问题。",
)
_ILLEGAL_ALTERNATIVES = {
    "data.label-range": Text(
        "An index out of range, if it always fails on the same batch.",
        "如果总在同一个 batch 上失败，可能是下标越界。",
    ),
    "env.library-version": Text(
        "An extension that was built for another version, if it always fails in the same operator.",
        "如果总在同一个算子上失败，可能是扩展与框架版本不配套。",
    ),
    "hardware.fault": Text(
        "A faulty card, if it fails at random and on one card only.",
        "如果只在某一张卡上随机失败，可能是显卡故障。",
    ),
}
_TIMEOUT_ALTERNATIVES = {
    "data.stalled": Text(
        "One rank may still have been waiting for data, or saving.", "某个 rank 可能还在等数据或保存文件。"
    ),
    "distributed.transport": Text(
        "If every rank was in the same call, the link between them failed.",
        "如果所有 rank 都停在同一个调用上，则是通信链路出了问题。",
    ),
}
_ECHO = Text(
    "This error only reports that another thread, worker or rank failed first. That one's own error is not "
    "in this log.",
    "这个错误只是说明另一个线程、进程或 rank 先失败了，而它自己的报错不在这份日志里。",
)
_READER = Text(
    "The data loader failed, and its own error is missing.", "数据加载器出错了，但日志里没有它自己的报错。"
)
_WHY_WORKERS_VANISH = {
    "host-memory.exhausted": Text(
        "A worker that leaves no traceback was most often killed for memory.",
        "加载进程没有留下调用栈，最常见的原因是内存不足被杀掉。",
    ),
    "host-memory.shared-memory": Text(
        "In a container, /dev/shm may be too small.", "如果在容器里运行，/dev/shm 可能太小。"
    ),
}
_WHY_READERS_RAISE = {
    "data.missing-path": Text("A path in the file list may be wrong.", "文件列表里的路径可能有误。"),
    "data.unreadable-file": Text("A file may be damaged.", "可能有文件已损坏。"),
}
_ALL_LOGS = Advice(
    Text("Explain the logs of all ranks together, from their start.", "把所有 rank 的完整日志放在一起分析。"),
    "trainmend explain LOG_FOLDER",
)
_LOOK = Text("Look for it from the folder where the job starts.", "在启动任务的目录下确认它是否存在。")


def exception(case: Case, failure: Failure) -> Finding:
    if not failure.raised:
        return Finding(
            "unknown", "possible", notes=[_CUT_SHORT], fixes=[] if case.facts.job else [_SEND_THE_REST]
        )
    if failure.weight is not Weight.PROGRAMMING_ERROR:
        summary = _UNFAMILIAR.fill(name=failure.raised.name)
        return Finding("unknown", "possible", summary=summary, notes=[_START_THERE])
    finding = Finding("code.error", "likely")
    for sign in case.standing:
        if sign.symptom and sign.weight is Weight.LOGGED:
            finding.confidence = "possible"
            cause = SYMPTOMS[sign.symptom.kind].cause
            finding.alternatives.setdefault(cause, _LOGGED_BEFORE.fill(line=sign.source.line))
    if failure.frames and not failure.frames[0].is_users:
        finding.confidence = "possible"
        finding.alternatives["env.library-version"] = _IN_A_LIBRARY
    finding.alternatives.pop(finding.cause, None)
    return finding


def device_assertion(case: Case, symptom: Fact) -> Finding:
    return Finding(
        "data.label-range", "possible", notes=[_ASSERTION], alternatives={"numeric.non-finite": _MAY_BE_NAN}
    )


def illegal_access(case: Case, symptom: Fact) -> Finding:
    alternatives = dict(_ILLEGAL_ALTERNATIVES)
    return Finding(
        "unknown", "possible", notes=[_ILLEGAL], alternatives=alternatives, check=RUN_SYNCHRONOUSLY
    )


def collective_timed_out(case: Case, symptom: Fact) -> Finding:
    return Finding("distributed.rank-mismatch", "possible", alternatives=dict(_TIMEOUT_ALTERNATIVES))


def peer_failed(case: Case, symptom: Fact) -> Finding:
    return Finding("unknown", "possible", notes=[_ECHO], fixes=[_ALL_LOGS])


def reader_failed(case: Case, symptom: Fact) -> Finding:
    if symptom.text("vanished"):
        reasons = dict(_WHY_WORKERS_VANISH)
    else:  # a wrong path fails the first batch, and a damaged file a later one
        reasons = dict(reversed(_WHY_READERS_RAISE.items()) if case.steps else _WHY_READERS_RAISE)
    cause = next(iter(reasons))
    notes = [_ECHO, reasons.pop(cause)]
    finding = Finding(cause, "possible", _READER, notes, alternatives=reasons, usual_fixes=False)
    finding.fixes = [LOAD_IN_THE_MAIN_PROCESS, *CAUSES[cause].fixes[:1]]
    return finding


def path_missing(case: Case, symptom: Fact) -> Finding:
    path = symptom.text("path")
    look = [Advice(_LOOK, f"ls -ld -- {shlex.quote(path)}")] if path else []
    return Finding("data.missing-path", "likely", fixes=look)

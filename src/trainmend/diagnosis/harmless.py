"""What a reader of the log may worry about, and need not."""

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.symptoms import Weight
from trainmend.facts import Fact, Kind, Source
from trainmend.language import Text

_MOST = 4
NOISE = {
    "deprecation": Text(
        "Deprecation warnings are about future versions, and change nothing in this run.",
        "弃用警告针对的是未来的版本，不影响本次运行。",
    ),
    "cpu-instructions": Text(
        "The notice about CPU instructions concerns speed only.", "关于 CPU 指令集的提示只与速度有关。"
    ),
    "not-an-eof": Text(
        '"Not an EOF exception" only announces the real error that follows it.',
        "“not an EOF exception”只是引出后面真正的错误。",
    ),
    "queue-statistics": Text(
        "The data queue prints these statistics as it shuts down. They do not point at the data.",
        "这是数据队列关闭时打印的统计信息，不代表数据有问题。",
    ),
    "plugin-registration": Text(
        "A CUDA plug-in was registered twice, and the first registration stands.",
        "CUDA 插件被重复注册，第一次注册仍然有效。",
    ),
    "tensorrt": Text(
        "TensorRT is for inference. Training does not need it.", "TensorRT 用于推理，训练不需要它。"
    ),
    "numa": Text("The NUMA notice says only that node 0 is assumed.", "NUMA 提示只是说明默认使用 0 号节点。"),
    "workspace": Text(
        "An optional workspace was refused, and a slower algorithm was used instead.",
        "可选的工作区没有分配到，框架已改用较慢的算法。",
    ),
    "loss-scale": Text(
        "Mixed precision skips a step now and then to find its loss scale.",
        "混合精度在调整 loss scale 时会偶尔跳过一步，属于正常现象。",
    ),
    "omp-threads": Text(
        "The launcher prints this notice on every start.", "启动器每次启动都会打印这条提示。"
    ),
    "process-group": Text("This warning is about clean-up at exit.", "这条警告只与退出时的清理有关。"),
}
_SKIPPED = Text(
    "A sample could not be used and was skipped. Repair or remove it, but it is not the cause: the job went "
    "on.",
    "有样本无法使用，已被跳过。值得修复或删除，但它不是失败的原因：任务之后仍在继续。",
)
_SURVIVED = Text("The job went on after this error.", "任务在这个错误之后仍继续运行。")


def find_harmless(case: Case, finding: Finding) -> list[tuple[Source, Text, str | None]]:
    harmless = []
    skipped = case.facts.first(Kind.SAMPLE_SKIPPED)
    if skipped and not finding.cause.startswith("data."):
        harmless.append((skipped.source, _SKIPPED, _command_for(case, skipped)))
    caught = (sign for sign in case.survived if sign.weight > Weight.VAGUE)
    kind = case.symptom.kind if case.symptom else None
    for sign in caught:
        recurred = sign.symptom and sign.symptom.kind is kind
        if not recurred and sign.source not in finding.evidence:
            harmless.append((sign.source, _SURVIVED, None))
            break
    for topic, reason in NOISE.items():
        # Skipping steps is not harmless in a run that has diverged, nor a deprecation in a clash of versions.
        if (topic, finding.cause) in (
            ("loss-scale", "numeric.non-finite"),
            ("deprecation", "env.library-version"),
        ):
            continue
        if noise := case.facts.first(Kind.NOISE, topic=topic):
            harmless.append((noise.source, reason, None))
    return harmless[:_MOST]


def _command_for(case: Case, skipped: Fact) -> str | None:
    from trainmend.diagnosis.checking.clues import clues_of_skipped
    from trainmend.diagnosis.checking.command import check_command
    from trainmend.diagnosis.checking.layout import locate

    clues = clues_of_skipped(case, skipped)
    if not locate(clues, evaluating=False)[0]:
        return None
    return check_command(_SKIPPED, clues, windows="windows" in case.dialects)[1]

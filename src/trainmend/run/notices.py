"""The lines that `run` says on stderr, apart from a diagnosis."""

import contextlib
import os
import sys

from trainmend.language import Language, Text

RECOMPUTING = Text(
    "to stay within {budget}, {dropped} of the {saved} saved for backward is recomputed, "
    "at about {effort} of a forward pass's work per step.",
    "为了不超过 {budget}，反向传播所需的 {saved} 中有 {dropped} 改为重算，每步约多花前向计算量的 {effort}。",
)
EXCEEDED = Text(
    "the job has taken {level}, more than its budget of {budget}. It goes on, with as little as it can.",
    "任务已占用 {level}，超过了 {budget} 的预算。训练将继续，并尽量少占内存。",
)
STEPPED_ASIDE = Text(
    "the budget is no longer in force, and the job goes on as it would without trainmend ({reason}).",
    "内存预算不再生效，任务将照常运行，与不使用 trainmend 时相同（{reason}）。",
)
OTHER_FRAMEWORK = Text(
    "--memory had no effect: it applies to PyTorch, and this job uses {framework}.",
    "--memory 没有起作用：它只适用于 PyTorch，而此任务使用的是 {framework}。",
)
NO_TRAINING = Text(
    "--memory had no effect: no PyTorch training was seen in the thread that imported torch "
    "(Python 3.10 or later).",
    "--memory 没有起作用：在导入 torch 的线程中没有发现 PyTorch 训练（需要 Python 3.10 及以上）。",
)
PEAK = Text("peak {peak} on {device}, budget {budget}.", "{device} 上的峰值为 {peak}，预算为 {budget}。")
NOT_EXPLAINED = Text("the failure could not be explained ({reason}).", "未能分析失败原因（{reason}）。")


def say(text: Text, language: Language) -> None:
    """Write past `sys.stderr`, which the job may have pointed at a file of its own."""
    line = "".join(char if char.isprintable() else " " for char in text.in_language(language))
    encoding = sys.__stderr__.encoding if sys.__stderr__ else "utf-8"
    with contextlib.suppress(OSError):
        os.write(2, f"trainmend: {line}\n".encode(encoding, "backslashreplace"))

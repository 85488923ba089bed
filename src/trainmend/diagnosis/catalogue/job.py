"""Causes in the program and the machine, and the two answers that are not causes."""

from trainmend.diagnosis.catalogue.cause import Advice, Cause
from trainmend.language import Text

CAUSES = (
    Cause(
        "code.error",
        Text("There is a mistake in the program.", "程序本身有错误。"),
        Text(
            "Python stopped on a wrong name, type, index or call.",
            "Python 因为名字、类型、下标或调用方式有误而停止。",
        ),
        fixes=(
            Advice(
                Text(
                    "Correct the failing line, or the value that reaches it. This stops in the debugger "
                    "there.",
                    "改正出错的那一行，或传到那里的值。下面的命令会在出错处进入调试器。",
                ),
                "python -m pdb -c continue SCRIPT",
            ),
        ),
    ),
    Cause(
        "code.config",
        Text("An option or a configuration value is wrong.", "命令行参数或配置有误。"),
        Text(
            "It is unknown to this version, missing, malformed, or at odds with another.",
            "当前版本不认识它，或者它缺失、格式不对、与其他配置冲突。",
        ),
        fixes=(
            Advice(
                Text(
                    "Correct the option that the message names, going by this version's --help or sample "
                    "configuration.",
                    "对照当前版本的 --help 或示例配置，改正报错信息中提到的那一项。",
                )
            ),
        ),
    ),
    Cause(
        "disk.full",
        Text("The disk is full, or the quota is used up.", "磁盘已满，或配额已用完。"),
        Text(
            "A file that was being written, such as the last checkpoint, is incomplete.",
            "当时正在写的文件（例如最新的 checkpoint）是不完整的。",
        ),
        fixes=(
            Advice(
                Text(
                    "Free space or write elsewhere, and keep fewer checkpoints. Caches and temporary files "
                    "count too.",
                    "清理空间或换个位置写入，并少保留一些 checkpoint。缓存和临时文件也占空间。",
                ),
                "df -h . ~ /tmp && df -i .",
            ),
        ),
    ),
    Cause(
        "numeric.non-finite",
        Text("The loss or a gradient became NaN or infinite.", "损失或梯度变成了 NaN 或无穷大。"),
        Text(
            "Training diverged, float16 overflowed, or an input or a log, root or division produced it. "
            "Weights updated since then are spoilt.",
            "可能是训练发散、float16 溢出，或者输入本身、log、开方、除法产生了非法值。"
            "此后更新过的权重都已不可用。",
        ),
        fixes=(
            Advice(
                Text("Find the first operation that produces it.", "找到最先产生非法值的运算。"),
                {
                    "pytorch": "torch.autograd.set_detect_anomaly(True)",
                    "paddle": "export FLAGS_check_nan_inf=1",
                    "tensorflow": "tf.debugging.enable_check_numerics()",
                    "jax": "export JAX_DEBUG_NANS=True",
                },
            ),
            Advice(
                Text(
                    "If the loss climbed first, lower the learning rate and clip gradients. If you use "
                    "float16, try bfloat16.",
                    "如果损失是先上升再出错的，请降低学习率并裁剪梯度。如果用的是 float16，"
                    "可以改用 bfloat16。",
                ),
                changes_results=True,
            ),
        ),
    ),
    Cause(
        "hardware.fault",
        Text("The GPU or its link reported a hardware fault.", "GPU 或其链路报告了硬件故障。"),
        Text("The fault is in the machine, not in your code.", "问题出在机器上，而不是你的代码。"),
        fixes=(
            Advice(
                Text(
                    "Resume on another card or node, and send this to whoever runs the machine.",
                    "换一张卡或一个节点继续训练，并把下面命令的输出发给机器管理员。",
                ),
                "nvidia-smi -q -d ECC; dmesg -T | grep -i xid",
            ),
        ),
    ),
    Cause(
        "job.killed",
        Text("The job was stopped from outside.", "任务被外部终止。"),
        Text(
            "A time limit, pre-emption, a closed terminal or a person ended it.",
            "可能是到了时限、被抢占、终端关闭，或有人手动结束了它。",
        ),
        fixes=(
            Advice(
                Text(
                    "Resume from the last checkpoint. Ask for more time if it hit a limit, and use tmux or "
                    "nohup if the terminal may close.",
                    "从最近的 checkpoint 继续训练。如果是超时，请申请更长的时限；如果终端可能断开，"
                    "请使用 tmux 或 nohup。",
                )
            ),
        ),
    ),
    Cause(
        "none",
        Text("Nothing failed.", "没有发现失败。"),
        Text("The run ended normally.", "任务正常结束。"),
    ),
    Cause(
        "unknown",
        Text("The log does not say why the run failed.", "日志没有说明失败的原因。"),
        Text("Nothing in it matches a known cause.", "其中没有与已知原因相符的内容。"),
    ),
)

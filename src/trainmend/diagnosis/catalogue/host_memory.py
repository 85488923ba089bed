"""Running out of the machine's own memory."""

from trainmend.diagnosis.catalogue.cause import Advice, Cause
from trainmend.language import Text

MORE_HOST_MEMORY = Advice(
    Text(
        "Give the job more memory: a larger machine, or a higher limit (Slurm's --mem, Docker's --memory, "
        "ulimit -v).",
        "给任务更多内存：换更大的机器，或调高限制（Slurm 的 --mem、Docker 的 --memory、ulimit -v）。",
    )
)

CAUSES = (
    Cause(
        "host-memory.exhausted",
        Text("The job ran out of main memory (RAM).", "任务耗尽了主机内存。"),
        Text(
            "It needed more than the machine has, or than its container or scheduler allows. This is not "
            "GPU memory.",
            "所需内存超过了机器的容量，或超过了容器、调度器的限制。这里说的不是显存。",
        ),
        fixes=(
            Advice(
                Text(
                    "Read samples as they are needed instead of loading or caching them all, and start "
                    "fewer loader workers: each can hold its own copy.",
                    "按需读取样本，不要一次性加载或缓存全部数据；同时减少数据加载进程数，"
                    "每个进程都可能持有一份副本。",
                )
            ),
            MORE_HOST_MEMORY,
        ),
        checks=(
            Advice(
                Text(
                    "Ask the kernel whether it killed the process for memory (under Slurm: sacct -j JOB -o "
                    "State,MaxRSS).",
                    "查看内核是否因内存不足杀掉了进程（Slurm 下用 sacct -j JOB -o State,MaxRSS）。",
                ),
                'dmesg -T | grep -i "killed process"',
            ),
        ),
    ),
    Cause(
        "host-memory.shared-memory",
        Text("Shared memory (/dev/shm) is full.", "共享内存（/dev/shm）已用完。"),
        Text(
            "Loader workers and NCCL pass tensors through it, and a container gets only 64 MB by default.",
            "数据加载进程和 NCCL 通过它传递张量，而容器默认只有 64 MB。",
        ),
        fixes=(
            Advice(
                Text(
                    "Start the container with more (in Kubernetes, mount an emptyDir with medium: Memory at "
                    "/dev/shm).",
                    "启动容器时加大共享内存（Kubernetes 中把 medium: Memory 的 emptyDir 挂载到 /dev/shm）。",
                ),
                "docker run --shm-size=8g ...",
            ),
            Advice(
                Text(
                    "Or load data without it, more slowly. Random augmentation may draw other numbers.",
                    "或者不通过共享内存加载数据，速度会慢一些。随机增强抽到的随机数可能不同。",
                ),
                {
                    "pytorch": "DataLoader(..., num_workers=0)",
                    "paddle": "DataLoader(..., use_shared_memory=False)",
                },
                changes_results=True,
            ),
        ),
        will_not_help=(
            Text(
                "More RAM or disk space: the limit is separate.", "增加内存或磁盘空间：这是一个独立的限制。"
            ),
        ),
    ),
)

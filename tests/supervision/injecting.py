"""Real jobs on loopback, each with one fault on one rank."""

import contextlib
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from run.launching import reported

JOBS = Path(__file__).with_name("jobs")
LOOPBACK = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PADDLE_DISTRI_BACKEND": "gloo"}
MISMATCH = "distributed.rank-mismatch"
CAUSES = {
    "skips-a-collective": MISMATCH,
    "skips-backward": MISMATCH,
    "extra-barrier": MISMATCH,
    "fewer-batches": MISMATCH,
    "more-batches": MISMATCH,
    "exits": MISMATCH,
    "deadlock": MISMATCH,
    "busy-loop": MISMATCH,
    "holds-the-gil": MISMATCH,
    "suspended": MISMATCH,
    "stuck-loader": "data.stalled",
    "late": "distributed.rendezvous",
    "other-port": "distributed.rendezvous",
    "killed": "job.killed",
    "segfault": "unknown",
    "missing-file": "data.missing-path",
    "bad-label": "data.label-range",
    "bad-shape": "model.shape-mismatch",
}


class Case(NamedTuple):
    launcher: str
    ranks: int
    fault: str
    culprit: int
    settings: str = ""  # such as "WORKERS=1"

    def __str__(self):
        return "-".join(filter(None, map(str, self)))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(each.getsockname()[1]) for each in sockets]


def command(launcher, ranks, port):
    python, count, job = sys.executable, str(ranks), JOBS / "torch_job.py"
    return {
        "torchrun": [
            *(python, "-m", "torch.distributed.run", "--nproc-per-node", count),
            *("--master-addr", "127.0.0.1", "--master-port", port, job),
        ],
        "shell": ["bash", JOBS / "by_hand.sh", count, " ".join(map(str, range(ranks))), python, job],
        "paddle": [
            *(python, "-m", "paddle.distributed.launch", "--master", f"127.0.0.1:{port}"),
            *("--host", "127.0.0.1", "--nnodes", "1", "--nproc_per_node", count, JOBS / "paddle_job.py"),
        ],
    }[launcher]


def environment(case, port, spare):
    settings = dict(setting.split("=") for setting in case.settings.split())
    fault = {"FAULT": case.fault, "CULPRIT": str(case.culprit), "MASTER_PORT": port, "SPARE_PORT": spare}
    return LOOPBACK | fault | settings


def inject(case, folder, *options):
    """The finished process, and its JSON report."""
    port, spare = free_ports(2)
    words = [*(options or ("--hang-after", 4, "--on-hang", "stop")), "--", *command(*case[:2], port)]
    return reported(folder, *words, env=environment(case, port, spare), cwd=folder)


def line_marked(mark):
    """The file and line of the jobs whose comment is `mark`."""
    for path in sorted(JOBS.glob("*.py")):
        for number, text in enumerate(path.read_text().splitlines(), 1):
            if mark in text.partition("  # ")[2].split():
                yield str(path), number

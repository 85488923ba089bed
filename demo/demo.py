"""A job dies for lack of memory, is explained, and then trains at the same batch size and limit."""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
ALLOWED = 1200 * MIB  # beyond Python and its libraries; the job wants about twice as much
BUDGET = "1GB"
PROGRAMS = {"python": [sys.executable], "trainmend": [sys.executable, "-m", "trainmend"]}
HERE = Path(__file__).parent
ENVIRONMENT = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "2"}


def idle_size():
    """The address space that Python and PyTorch take for themselves on this machine."""
    probe = "import torch._dynamo; print(open('/proc/self/statm').read().split()[5])"
    return (
        int(subprocess.check_output([sys.executable, "-c", probe], env=ENVIRONMENT)) * resource.getpagesize()
    )


def show(title, line, limit, **options):
    print(f"\n== {title}\n$ {line}", flush=True)
    program, *words = shlex.split(line.partition(" 2>")[0])

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    return subprocess.run(
        [*PROGRAMS[program], *words], env=ENVIRONMENT, preexec_fn=confine, **options
    ).returncode


def main():
    if sys.platform != "linux":
        return "The demo needs Linux, to limit and measure the memory of a job on the CPU."
    limit = idle_size() + ALLOWED
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "train.log")
        with log.open("w") as file:
            title = f"1. With {ALLOWED // MIB} MiB to spare, the job dies"
            if not show(title, "python train.py 2> train.log", limit, cwd=HERE, stderr=file):
                return "The job should have died: this system does not enforce RLIMIT_DATA."
        print(log.read_text().splitlines()[-1])
        if status := show("2. Why?", "trainmend explain train.log", limit, cwd=folder):
            return status
    title = "3. The same script, the same batch size, the same limit"
    return show(title, f"trainmend run --memory {BUDGET} train.py", limit, cwd=HERE)


if __name__ == "__main__":
    sys.exit(main())

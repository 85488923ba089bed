"""Train each job plainly and then under `trainmend run --memory`, and measure both from outside.

    python benchmarks/memory.py [--share 0.4] [--smallest] [JOB...]

Activation memory is the plain run's peak, less its weights, gradients and optimizer state, and less
what the job takes with no step run (libraries on the CPU; on a GPU, the context). The budget is that
fixed memory plus `--share` of the activations. With `--smallest` it is what a refusal names instead.
Exits with 1 if a budget is refused or passed, or if results differ.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pynvml

HERE = Path(__file__).parent
MIB = 1 << 20
JOBS = {  # the script, its arguments on the CPU, and on a GPU
    "efficientnet-b3": (
        "classify.py",
        "--batch-size 8 --opt rmsprop",
        "--batch-size 256 --amp fp16 --opt rmsprop",
    ),
    "unet": ("segment.py", "--batch-size 2", "--batch-size 16"),
    "unet-3d": (
        "segment.py",
        "--dims 3 --size 96 --batch-size 1",
        "--dims 3 --size 128 --batch-size 2 --amp",
    ),
    "gpt2": ("language.py", "--batch-size 2", "--batch-size 16"),
    "bert": ("language.py", "--model bert --batch-size 3", "--model bert --batch-size 32 --precision amp"),
    "t5": (
        "language.py",
        "--model t5 --batch-size 3",
        "--model t5 --batch-size 32 --length 256 --accumulate 2",
    ),
    "llama": (
        "language.py",
        "--model llama --batch-size 4",
        "--model llama --batch-size 8 --length 2048 --precision bf16",
    ),
}
ON_REQUEST = {"gru-cell": ("recurrent.py", "", "")}


@dataclass
class Run:
    status: int
    peak: int
    losses: str
    facts: dict


def find_gpu():
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError:
        return None


def card_peak(gpu, done, peak):
    """The card's used memory above its idle level, every 2 ms. The job must have the card to itself."""
    idle = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
    while not done.is_set():
        peak[0] = max(peak[0], pynvml.nvmlDeviceGetMemoryInfo(gpu).used - idle)
        time.sleep(0.002)


def measure(job, gpu, options=None):
    """Run plainly, or with `options` for `trainmend run`."""
    environment = dict(os.environ)
    if options is None:  # left to hoard, malloc would inflate the plain peak, and with it the budget
        environment |= {"MALLOC_MMAP_THRESHOLD_": "131072", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    with tempfile.TemporaryDirectory() as folder:
        result, output = Path(folder, "result.json"), Path(folder, "stdout")
        runner = [] if options is None else ["-m", "trainmend", "run", *options]
        command = [sys.executable, *runner, HERE / "observe.py", result, *job]
        done, peak = threading.Event(), [0]
        if gpu:
            threading.Thread(target=card_peak, args=(gpu, done, peak)).start()
        with output.open("w") as stdout:
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=stdout, env=environment).pid, 0)
        done.set()
        facts = json.loads(result.read_text()) if result.exists() else {}
        return Run(
            os.waitstatus_to_exitcode(status), peak[0] or usage.ru_maxrss * 1024, output.read_text(), facts
        )


def smallest_budget(job, gpu):
    with tempfile.NamedTemporaryFile() as report:
        assert measure(job, gpu, ["--memory", "100MB", "--report", report.name]).status == 2
        return json.load(report)["smallest_memory"]


def compare(name, gpu, args):
    script, on_cpu, on_gpu = (JOBS | ON_REQUEST)[name]
    job = [HERE / "jobs" / script, *(on_gpu if gpu else on_cpu).split(), "--steps", str(args.steps)]
    plain = measure(job, gpu)
    state = 2 * plain.facts["weights"] + plain.facts["optimizer"]
    if gpu:  # the context counts against the budget, and the allocator's cache is no activation
        uncounted, fixed = 0, state + plain.peak - plain.facts["reserved"]
        activations = plain.facts["allocated"] - state
    else:
        uncounted, fixed = measure([*job[:-1], "0"], gpu).facts["resident"] - plain.facts["weights"], state
        activations = plain.peak - uncounted - state
    budget = smallest_budget(job, gpu) if args.smallest else fixed + int(args.share * activations)
    ours = measure(job, gpu, ["--memory", str(budget)])
    if ours.status:
        return f"| {name} | status {ours.status} at {budget // MIB} |", False
    peak = ours.peak - uncounted
    same = (ours.losses, ours.facts["digest"]) == (plain.losses, plain.facts["digest"])
    ratio = statistics.median(ours.facts["steps"][1:]) / statistics.median(plain.facts["steps"][1:])
    sizes = " | ".join(str(size // MIB) for size in (plain.peak - uncounted, fixed, budget, peak))
    row = (
        f"| {name} | {sizes} | {(peak - fixed) / activations:.0%} | {ratio:.2f} | {'yes' if same else 'no'} |"
    )
    return row, peak <= budget and (same or (gpu and not args.deterministic))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS | ON_REQUEST))
    parser.add_argument("--share", type=float, default=0.4)
    parser.add_argument("--smallest", action="store_true")
    parser.add_argument("--steps", type=int, default=5, help="at least 3; the first two are not timed")
    parser.add_argument("--deterministic", action="store_true", help="use a GPU's deterministic kernels")
    args = parser.parse_args()
    if args.deterministic:
        os.environ |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OBSERVE_DETERMINISTIC": "1"}
    gpu, sound = find_gpu(), True
    print(
        "| Job | Plain, MiB | Fixed | Budget | Peak | Activations | Step time | Identical |\n"
        + "|---" * 8
        + "|"
    )
    for name in args.jobs or JOBS:
        row, passed = compare(name, gpu, args)
        print(row, flush=True)
        sound = sound and passed
    return not sound


if __name__ == "__main__":
    sys.exit(main())

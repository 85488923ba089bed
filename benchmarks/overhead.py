"""What `trainmend run` costs a healthy job: the slowdown of 10 ms steps, and the added start-up.

python benchmarks/overhead.py [--only torch-deep] [--pairs 5] [--rounds 100] [--starts 7] [--control]

A plain job and a supervised one take turns of a few steps on one core, so that both meet the same noise,
and each reads its own CPU time. A process's layout in memory moves its speed too, hence several pairs.
With --control neither job is supervised, which shows what the method resolves.

Both have an idle thread, as any job with a GPU, ranks or several cores has. glibc skips its locks in a
process that has none, so with NO_THREAD=1 the figures include what losing that costs.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trainmend

JOB = str(Path(__file__).with_name("jobs") / "supervised.py")
PLAIN = [sys.executable]
SUPERVISED = [str(Path(sys.executable).with_name("trainmend")), "run"]
CASES = [f"{framework}-{model}" for framework in ("torch", "paddle") for model in ("shallow", "deep")]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONWARNINGS": "ignore"}
STEP, STEPS_A_TURN = 0.010, 5


class Job:
    def __init__(self, launcher: list[str], case: str) -> None:
        core = {max(os.sched_getaffinity(0))}
        self._process = subprocess.Popen(
            [*launcher, JOB, *case.split("-")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )

    def turn(self, rows: int, steps: int = STEPS_A_TURN) -> tuple[float, float]:
        """CPU seconds a step: of the training thread, and of all the others."""
        print(rows, steps, file=self._process.stdin, flush=True)
        own, others = map(float, self._process.stdout.readline().split())
        return own / steps, others / steps

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def rows_for_a_step(case: str) -> int:
    """The size of a sample at which a step takes 10 ms on this machine."""
    rows = 4.0
    with Job(PLAIN, case) as job:
        for _ in range(15):
            seconds = statistics.median(job.turn(round(rows))[0] for _ in range(3))
            rows = max(1.0, rows * STEP / seconds)
    return round(rows)


def one_pair(launcher: list[str], case: str, rows: int, rounds: int) -> tuple[float, float]:
    """The slowdown as a ratio, and the plain job's step."""
    with Job(PLAIN, case) as plain, Job(launcher, case) as other:
        turns: dict[Job, list[tuple[float, float]]] = {plain: [], other: []}
        for job in turns:
            job.turn(rows, 60)
        for index in range(rounds):
            for job in (plain, other) if index % 2 else (other, plain):
                turns[job].append(job.turn(rows))
    ratios = sorted(ours[0] / theirs[0] for ours, theirs in zip(turns[other], turns[plain], strict=True))
    step = statistics.mean(own for own, _ in turns[plain])
    beside = [statistics.mean(others for _, others in turns[job]) for job in (other, plain)]
    tails = len(ratios) // 10
    return statistics.mean(ratios[tails : len(ratios) - tails]) + (beside[0] - beside[1]) / step, step


def slowdown(launcher: list[str], case: str, pairs: int, rounds: int) -> None:
    rows = rows_for_a_step(case)
    ratios, steps = zip(*(one_pair(launcher, case, rows, rounds) for _ in range(pairs)), strict=True)
    error = statistics.stdev(ratios) / pairs**0.5 if pairs > 1 else float("nan")
    step = statistics.mean(steps) * 1000
    print(f"{case:16}{step:5.1f} ms a step   x{statistics.mean(ratios):.4f} +- {error:.4f}", flush=True)


def seconds_until(command: list[str], says: str | None = None) -> float:
    """Until it prints its first line in answer to `says`, or else until it has ended."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as process:
        if says is not None:
            print(says, file=process.stdin, flush=True)
            process.stdout.readline()
            return time.perf_counter() - start
    return time.perf_counter() - start


def start_up(launcher: list[str], cases: list[str], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty, greeting = Path(folder, "empty.py"), Path(folder, "greeting.py")
        empty.touch()
        greeting.write_text("print(flush=True)\ninput()\n")
        trials = {"an empty script": ([str(empty)], None), "to the first line": ([str(greeting)], "")}
        trials |= {f"first step, {case}": ([JOB, *case.split("-")], "4 1") for case in cases}
        for title, (words, says) in trials.items():
            times = [
                [seconds_until([*each, *words], says) for each in (PLAIN, launcher)] for _ in range(repeats)
            ]
            plain, ours = map(min, zip(*times, strict=True))
            print(f"{title:28}{plain:6.2f} s   {ours - plain:+.2f} s   x{ours / plain:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=CASES, nargs="+", default=CASES)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--starts", type=int, default=7)
    parser.add_argument("--control", action="store_true")
    options = parser.parse_args()
    compileall.compile_dir(Path(trainmend.__file__).parent, quiet=1)  # as pip does when it installs
    launcher = PLAIN if options.control else SUPERVISED
    if options.pairs:
        print("Slowdown (target: x1.01), and its standard error")
        for case in options.only:
            slowdown(launcher, case, options.pairs, options.rounds)
    if options.starts:
        print("Start-up, the best of each: plain, added (target: 0.3 s), ratio")
        start_up(launcher, options.only, options.starts)


if __name__ == "__main__":
    main()

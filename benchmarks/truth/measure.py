"""Measure jobs of the table on this machine's GPU, each in its own process.

    python benchmarks/truth/measure.py FOLDER [--set SET] [NAME...]

FOLDER gets each job's log, peaks and allocator trace, and measured.jsonl: those jobs' rows with the new
figures. To add a job, give the table a row with its name, set, card and command.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import table

FIGURES = ("outcome", "peak_allocated", "peak_reserved", "retries", "outside_allocator")


def measure(job, folder):
    """The job with new figures, or None if it failed for another reason than memory."""
    command = [sys.executable, "truth/record.py", str(folder / job.name)]
    command += ["--cap", str(job.cap_gib)] if job.cap_gib else []
    command += ["--ranks", str(job.ranks)] if job.ranks else []
    command += ["--alone"] if job.alone else []
    with (folder / f"{job.name}.log").open("w") as log:
        process = subprocess.run(
            [*command, "--", *job.command.split()],
            cwd=table.BENCHMARKS,
            env=job.environment,
            stdout=log,
            stderr=log,
        )
    if process.returncode:
        print(f"{job.name}: failed, see {log.name}", flush=True)
        return None
    result = json.loads((folder / f"{job.name}.json").read_text())
    allocated, reserved = result["peak_allocated"] / 2**30, result["peak_reserved"] / 2**30
    print(
        f"{job.name}: {result['outcome']}, {allocated:.2f} GiB allocated, {reserved:.2f} reserved", flush=True
    )
    return replace(job, **{figure: result[figure] for figure in FIGURES})


def estimate(job, folder):
    """The job with MemTracker's figure, which is for CUDA's kernels only if this machine has a GPU."""
    command = [sys.executable, "truth/memtracker.py", *(["--ranks", str(job.ranks)] if job.ranks else [])]
    with (folder / f"{job.name}.memtracker.log").open("w") as log:
        printed = subprocess.run(
            [*command, "--", *job.command.split()], cwd=table.BENCHMARKS, stdout=subprocess.PIPE, stderr=log
        )
    answer = "crashed" if printed.returncode else json.loads(printed.stdout.splitlines()[-1])
    print(f"{job.name}: MemTracker says {answer}", flush=True)
    return replace(job, memtracker=answer)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    table.add_arguments(parser)
    parser.add_argument("--parallel", type=int, default=1, help="leave room: cuDNN adapts to a full card")
    parser.add_argument("--memtracker", action="store_true", help="take MemTracker's estimates instead")
    options = parser.parse_intermixed_args()
    folder, jobs = options.folder.resolve(), table.chosen(options)
    folder.mkdir(parents=True, exist_ok=True)

    run = estimate if options.memtracker else measure
    with ThreadPoolExecutor(options.parallel) as pool:
        results = list(pool.map(lambda job: run(job, folder), [job for job in jobs if not job.alone]))
    results += [run(job, folder) for job in jobs if job.alone]
    table.write(filter(None, results), folder / "measured.jsonl")
    return None in results


if __name__ == "__main__":
    sys.exit(main())

"""Hold `trainmend plan` against what the same jobs took on real GPUs. It needs no GPU.

    python benchmarks/forecast.py --set held-out --peer
    python benchmarks/forecast.py gpt2-8-fp32 gpt2-8-fp32-cap8.5
    python benchmarks/forecast.py --huge

Errors are over the runs without a cap. A run with a cap is planned for a card of that size plus the
context, and only the verdict counts. Seconds are plan's wall time less that of the script's import
statements and of torch._dynamo, which every optimizer imports; memory is the peak resident size of plan's
largest process.

The held-out set runs only if it is asked for: score it before tuning on it.
Exits with 1 if plan gives no answer for a job, or says that a run fits which died.
"""

import argparse
import ast
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from truth import table

from trainmend.cards import card_named
from trainmend.sizes import GIB

HUGE = table.Job("llama-70b", "unmeasured", "h200", "jobs/causal.py --70b --batch-size 1 --length 4096")


class Finished(NamedTuple):
    printed: str
    complaint: str
    seconds: float
    resident: int


class Score(NamedTuple):
    job: table.Job
    plan: dict
    seconds: float
    resident: int

    def error(self, peak):
        return self.plan[peak] / getattr(self.job, peak) - 1


def run_python(arguments, environment=None):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=table.BENCHMARKS, env=environment, stdout=out, stderr=err
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(out.read(), err.read(), seconds, resident)


def imports_of(script):
    statements = ast.parse((table.BENCHMARKS / script).read_text()).body
    imports = [ast.unparse(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n".join([*imports, "import os, torch._dynamo", "os._exit(0)"])


@functools.cache
def seconds_for(code):
    return run_python(["-c", code]).seconds


def score(job):
    options = ["--gpu", job.card, "--json"]
    if job.cap_gib:
        options += ["--memory", str(int(job.cap_gib * GIB) + card_named(job.card).context)]
    if job.ranks:
        options += ["--ranks", str(job.ranks)]
    script, *arguments = job.command.split()
    finished = run_python(["-m", "trainmend", "plan", *options, script, *arguments], job.environment)
    try:
        plan = json.loads(finished.printed)
    except json.JSONDecodeError:
        plan = {}
    if "peak_allocated" not in plan:
        last = (finished.complaint.strip() or finished.printed.strip() or "nothing printed").splitlines()[-1]
        print(f"{job.name:36}no answer: {last}", flush=True)
        return None
    # Timed second, so that it is not the imports alone that pay for a cold disk cache.
    return Score(job, plan, finished.seconds - seconds_for(imports_of(script)), finished.resident)


def peer_error(job):
    return job.memtracker / job.peak_allocated - 1 if isinstance(job.memtracker, int) else None


def is_right(result):
    return result.plan["fits"] is (result.job.outcome == "ok")


def show(result, peer):
    job, plan = result.job, result.plan
    if job.cap_gib:
        fate = "lived" if job.outcome == "ok" else "died"
        figures = f"{fate}; {plan.get('verdict', plan['fits'])}: {'right' if is_right(result) else 'WRONG'}"
    elif job.outcome:
        figures = "".join(
            f"{getattr(job, peak) / GIB:10.2f}{result.error(peak):+8.1%}"
            for peak in ("peak_allocated", "peak_reserved")
        )
    else:
        figures = f"{plan['peak_allocated'] / GIB:10.2f} (predicted)"
    line = f"{job.name:36}{figures:>36}{result.seconds:9.1f}{result.resident / GIB:10.2f}"
    if peer and job.outcome and not job.cap_gib:
        error = peer_error(job)
        line += f"  {job.memtracker or 'not tried'}" if error is None else f"{error:+12.1%}"
    print(line, flush=True)


def spread(title, values, form):
    """One line on `values`, which are by job name."""
    if values:
        worst = max(values, key=lambda name: abs(values[name]))
        median = statistics.median(map(abs, values.values()))
        print(f"{title}: median {median:{form}}, worst {values[worst]:{form}} ({worst}), of {len(values)}")


def summarize(jobs, results, peer):
    print(f"\nplan answered for {len(results)} of {len(jobs)} runs")
    free = [result for result in results if result.job.outcome and not result.job.cap_gib]
    spread("Allocated, error", {r.job.name: r.error("peak_allocated") for r in free}, ".1%")
    spread("Reserved, error", {r.job.name: r.error("peak_reserved") for r in free}, ".1%")
    if peer:
        tried = [job for job in jobs if job.memtracker is not None and not job.cap_gib]
        errors = {job.name: error for job in tried if (error := peer_error(job)) is not None}
        spread("MemTracker's allocated, error", errors, ".1%")
        both = {r.job.name: r.error("peak_allocated") for r in free if r.job.name in errors}
        spread("Ours on the same jobs", both, ".1%")
        print(f"MemTracker could not run {len(tried) - len(errors)} of {len(tried)}")
    misled = [r.job.name for r in results if r.job.outcome == "oom" and r.plan["fits"]]
    if capped := sum(bool(job.cap_gib) for job in jobs):
        right = sum(is_right(result) for result in results if result.job.cap_gib)
        print(
            f"Near the limit: {right} of {capped} right; said to fit but died: {', '.join(misled) or 'none'}"
        )
    spread("Seconds beyond imports", {r.job.name: r.seconds for r in results}, ".1f")
    spread("Host memory, GiB", {r.job.name: r.resident / GIB for r in results}, ".2f")
    return bool(misled) or len(results) < len(jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    table.add_arguments(parser)
    parser.add_argument("--peer", action="store_true", help="add MemTracker's estimates, from the table")
    parser.add_argument("--huge", action="store_true", help="only time and memory, for 70 billion parameters")
    options = parser.parse_intermixed_args()
    asked = options.set or options.names
    jobs = [job for job in table.chosen(options) if job.outcome and (asked or job.set != "held-out")]
    if options.huge:
        jobs = [HUGE]

    heading = f"{'GiB':36}{'allocated':>10}{'error':>8}{'reserved':>10}{'error':>8}{'seconds':>9}{'host':>10}"
    print(heading + ("  MemTracker" if options.peer else ""))
    results = []
    for result in filter(None, map(score, jobs)):
        show(result, options.peer)
        results.append(result)
    return summarize(jobs, results, options.peer)


if __name__ == "__main__":
    sys.exit(main())

"""Step time against peak memory, for trainmend and for the other ways to train in less.

    python benchmarks/memory.py unet gpt2 --share 0.5 0.25 --methods all --chart memory.svg

The plain run and the contenders stay alive together and take turns, one step each, so that a machine
whose speed drifts slows them all alike. A ratio is the median, over the rounds, of a contender's step
divided by the plain run's. Peaks come from the kernel or the GPU's driver, warm-up included.

Activations are the plain run's peak less its fixed memory: weights, gradients, optimizer state, and a
GPU's context. On the CPU, the interpreter and its libraries are left out of every figure.

Exits with 1 if trainmend fails, passes a budget, or gets results that differ from the plain run's.
Results may differ with --fast, and on a GPU without --deterministic.
"""

import argparse
import shlex
import sys
from pathlib import Path

from race import table
from race.catalogue import JOBS, ON_REQUEST
from race.contenders import METHODS
from race.devices import find_device
from race.heats import Race

from trainmend.sizes import parse_size


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_options():
    methods = "".join(f"\n  {name:22}{meaning}" for name, meaning in METHODS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"methods:{methods}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)}; on request {', '.join(ON_REQUEST)}")
    add(
        "--methods",
        nargs="+",
        choices=[*METHODS, "all"],
        default=["trainmend", "checkpoint"],
        metavar="METHOD",
        help="of those below, or all (default: trainmend checkpoint)",
    )
    add(
        "--share",
        nargs="+",
        type=float,
        default=[],
        help="budgets of fixed memory plus this share of the activations (default: 0.5 0.25)",
    )
    add("--budget", nargs="+", type=parse_size, default=[], metavar="SIZE", help="budgets such as 16GB")
    add("--smallest", action="store_true", help="the budget that a refusal names")
    add("--rounds", type=positive, default=5, help="timed steps (default: 5)")
    add("--warm-up", type=positive, default=3, help="untimed steps; compilers get more (default: 3)")
    add("--deterministic", action="store_true", help="use a GPU's deterministic kernels")
    add("--chart", type=Path, metavar="FILE.svg", help="draw a panel for each job")
    add("--job-arguments", type=shlex.split, default=[], metavar="TEXT", help="such as '--batch-size 2'")
    add("--patience", type=positive, default=1200, metavar="SECONDS", help="the longest wait for one step")
    add("--verbose", action="store_true", help="show what each process wrote to stderr")
    options = parser.parse_args()
    if unknown := set(options.jobs) - {*JOBS, *ON_REQUEST}:
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"no such folder: {options.chart.parent}")
    if options.warm_up < 2:
        parser.error("--warm-up must be 2 or more: the first step has no optimizer state")
    if "all" in options.methods:
        options.methods = list(METHODS)
    if not (options.share or options.budget or options.smallest):
        options.share = [0.5, 0.25]
    return options


def main():
    options, device, outcomes = parse_options(), find_device(), []
    if options.chart:
        from race import chart
    print(table.header(), flush=True)
    for name in options.jobs or JOBS:
        for outcome in Race(name, (JOBS | ON_REQUEST)[name], device, options).outcomes():
            outcomes.append(outcome)
            print(table.row(outcome), flush=True)
        if options.chart:
            chart.draw(outcomes, options.chart)
    exact = options.deterministic or not device.on_gpu
    return any(outcome.breaks_a_promise(exact) for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())

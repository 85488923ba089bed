"""Time the planner on long graphs, and compare its schedules with those made online, with no plan.

    python benchmarks/planning.py

The graphs are residual networks of 10,000 forward operators, with and without a saved stream.
"""

import sys
import time
from pathlib import Path

from trainmend.memory.planning import make_plan
from trainmend.memory.simulation import UNLIMITED, simulate
from trainmend.memory.trace import Ran

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "memory"))
from chains import chain, residual_blocks

GRAPHS = {
    "chain": lambda: chain([1 + index * 7 % 13 for index in range(10_000)]),
    "residual": lambda: residual_blocks(2000),
    "residual, stream not saved": lambda: residual_blocks(2000, stream_is_saved=False),
}


def main():
    print("| Graph | Share | Planning, s | Step time, planned | With no plan |\n" + "|---" * 5 + "|")
    for name, build in GRAPHS.items():
        trace = build()
        peak, step = simulate(trace, UNLIMITED).peak, sum(event.cost for event in trace if type(event) is Ran)
        for share in (0.5, 0.25, 0.05):
            limit, start = int(share * peak), time.perf_counter()
            plan = make_plan(trace, limit)
            seconds = time.perf_counter() - start
            outcomes = (simulate(trace, limit, 3 * step, each) for each in (plan, {}))
            ratios = " | ".join(f"{1 + each.time / step:.2f}" if each else "over 4" for each in outcomes)
            print(f"| {name} | {share} | {seconds:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()

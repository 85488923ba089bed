"""Injects each fault into real multi-process jobs, and counts those whose cause and rank `run` names.

python benchmarks/faults.py [--launchers torchrun paddle] [--ranks 2 4 8] [--seed 0]

Each fault runs once under each launcher. The seed draws its world size, its rank, and the loader's workers.
With BACKEND=nccl, PyTorch's ranks each take a GPU.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from supervision.injecting import CAUSES, Case, inject

ONLY_PYTORCH = ("other-port",)  # Paddle's launcher chooses the ports
NEED_A_MAJORITY = ("more-batches",)  # of two ranks, the one with fewer is named


def draw(launchers, sizes, seed):
    chance = random.Random(seed)
    for launcher in launchers:
        for fault in CAUSES:
            if (launcher == "paddle" and fault in ONLY_PYTORCH) or (
                fault in NEED_A_MAJORITY and max(sizes) < 3
            ):
                continue
            ranks = max(chance.choice(sizes), 3 if fault in NEED_A_MAJORITY else 2)
            culprit = chance.randrange(fault == "other-port" and ranks == 2, ranks)
            settings = f"WORKERS={chance.choice('01')}" + chance.choice(("", " NO_BARRIER=1"))
            yield Case(launcher, ranks, fault, culprit, settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--launchers", nargs="+", default=["torchrun", "paddle"])
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 3, 4, 8])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep each run's records")
    args = parser.parse_args()
    results = []
    for case in draw(args.launchers, args.ranks, args.seed):
        with tempfile.TemporaryDirectory() as folder:
            kept = ("--run-dir", args.keep.absolute() / str(case)) if args.keep else ()
            _, report = inject(case, Path(folder), "--hang-after", 5, "--on-hang", "stop", *kept)
        results.append((report["cause"], report["rank"]) == (CAUSES[case.fault], case.culprit))
        verdict = "right" if results[-1] else "WRONG"
        print(f"{verdict}  {case}: {report['cause']}, rank {report['rank']}", flush=True)
    print(f"{sum(results)} of {len(results)} right")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())

"""The catalogue of jobs, and what each took on a real GPU: one JSON object a line in measured.jsonl."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
TABLE = BENCHMARKS / "truth" / "measured.jsonl"


@dataclass(frozen=True)
class Job:
    name: str
    set: str  # tuning, or held-out: scored before anything was tuned on it
    card: str
    command: str  # relative to benchmarks/
    cap_gib: float | None = None  # the allocator's limit
    ranks: int | None = None  # the job is rank 0 of so many
    allocator: str | None = None  # PYTORCH_CUDA_ALLOC_CONF
    alone: bool | None = None  # run on an idle card, so that outside_allocator can be read
    outcome: str | None = None  # ok or oom; absent until measured
    peak_allocated: int | None = None
    peak_reserved: int | None = None
    retries: int | None = None
    outside_allocator: int | None = None
    memtracker: int | str | None = None  # its estimate on that machine, or why it gave none

    @property
    def environment(self):
        return os.environ | ({"PYTORCH_CUDA_ALLOC_CONF": self.allocator} if self.allocator else {})


def read(path=TABLE):
    return [Job(**json.loads(line)) for line in path.read_text().splitlines()]


def write(jobs, path=TABLE):
    rows = ({key: value for key, value in asdict(job).items() if value is not None} for job in jobs)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def add_arguments(parser):
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these jobs")
    parser.add_argument("--set", choices=["tuning", "held-out"], help="only this set")
    parser.add_argument("--table", type=Path, default=TABLE)


def chosen(options):
    jobs = [job for job in read(options.table) if options.set in (None, job.set)]
    if unknown := set(options.names) - {job.name for job in jobs}:
        raise SystemExit(f"no such job: {', '.join(sorted(unknown))}")
    return [job for job in jobs if not options.names or job.name in options.names]

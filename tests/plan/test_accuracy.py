"""Whole jobs, run dry and held against what they took on a real GPU."""

import json
from pathlib import Path

import pytest

from trainmend.cards import card_named
from trainmend.dry.orders import Job
from trainmend.forecast.fitting import judge
from trainmend.memory.allocator import replay
from trainmend.sizes import GIB

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
ROWS = (BENCHMARKS / "truth" / "measured.jsonl").read_text().splitlines()
JOBS = {row["name"]: row for row in map(json.loads, ROWS)}
# Those that need nothing but torch.
PLAIN = "unet2d-16 wgan-gp speech tagger translate graph clicks clicks-sparse ddp-8 fsdp1-8 fsdp2-8"


def record(dry_runs, job):
    script, *arguments = job["command"].split()
    dry_runs.job = Job((str(BENCHMARKS / script), *arguments), ranks=job.get("ranks"))
    return dry_runs.first()


@pytest.mark.parametrize("name", PLAIN.split())
def test_the_peak_is_near_the_measured_one(dry_runs, name):
    played = replay(record(dry_runs, JOBS[name]))
    assert played.peak_allocated == pytest.approx(JOBS[name]["peak_allocated"], rel=0.03)


def test_no_run_that_died_is_said_to_fit(dry_runs):
    recording, card = record(dry_runs, JOBS["unet2d-16"]), card_named("h200")
    died = [job for name, job in JOBS.items() if name.startswith("unet2d-16-") and job["outcome"] == "oom"]
    assert died
    for job in died:
        assert not judge(recording, card._replace(capacity=int(job["cap_gib"] * GIB) + card.context)).fits

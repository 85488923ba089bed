"""Print rows for the table that put plan's verdict to its hardest test. It needs no GPU.

    python benchmarks/truth/near_the_limit.py --set held-out > ROWS.jsonl

Each job gets two caps: the least under which plan says that it fits, and a tenth less. Measure them with
`measure.py --table ROWS.jsonl`.
"""

import argparse
import math
import os
from pathlib import Path

import table

from trainmend.cards import card_named
from trainmend.dry.supervisor import record
from trainmend.forecast.fitting import judge
from trainmend.sizes import GIB


def least_cap(job):
    card = card_named(job.card)
    recording = record(job.command.split(), card)
    cap = math.ceil((judge(recording, card).needed - card.context) / GIB * 100)
    while not judge(recording, card._replace(capacity=int(cap / 100 * GIB) + card.context)).fits:
        cap += 1
    return cap / 100


def rows(jobs):
    for job in jobs:
        if not (job.cap_gib or job.ranks or job.allocator):
            least = least_cap(job)
            for cap in least, round(least * 0.9, 2):
                yield table.Job(f"{job.name}-cap{cap}", job.set, job.card, job.command, cap)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    table.add_arguments(parser)
    chosen = table.chosen(parser.parse_args())
    os.chdir(table.BENCHMARKS)
    table.write(rows(chosen), Path("/dev/stdout"))

"""Starts one of the scripts in a process of its own, which reads its peak from /proc."""

import json
from pathlib import Path

TESTS = Path(__file__).parents[1]


def command(script, options):
    return ["-m", "scripts.measure", script.__name__, json.dumps(options)]


def results(stdout):
    """The digest of what the script learnt, and its peak."""
    facts = json.loads(stdout.splitlines()[-1])
    return facts["digest"], facts["peak"]

"""From one recorded step, a plan for the next: what to drop first, what to keep, what to offload.

A `step` is the trace as tables. A `sketch` prices each value and drops the cheapest, `cuts` break
up replays that would not fit, and `transfers` use the link to the host. The `search` simulates a
few sketches, and improves the best one value at a time.
"""

from trainmend.memory.planning.search import make_plan

__all__ = ["make_plan"]

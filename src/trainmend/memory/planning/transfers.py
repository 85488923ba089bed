"""Which values to offload, as far as the copies hide behind the job's own operators."""

import bisect
from collections.abc import Set

from trainmend.memory import ranking
from trainmend.memory.offload import Host
from trainmend.memory.planning.step import Node, Step


def link_capacity(step: Step, host: Host) -> int:
    """The bytes that can leave before the step's peak."""
    peak = step.levels.index(max(step.levels))
    return int(step.clock[peak] * host.rate)


def offloads(step: Step, host: Host, size: int, cheap: Set[Node]) -> set[Node]:
    """Up to `size` bytes that are not `cheap` to replay. The earliest are away the longest."""
    peak = step.levels.index(max(step.levels))
    chosen, idle_at = set(), 0.0
    for node in step.saved:
        if node in cheap or node.overwritten or not ranking.SMALLEST <= node.size <= size:
            continue
        if node.released <= peak < node.loaded < len(step.clock):
            time = node.size / host.rate
            landed = max(idle_at, step.clock[node.born]) + time
            if landed <= step.clock[peak] and step.clock[peak + 1] + time <= step.clock[node.loaded]:
                chosen.add(node)
                size -= node.size
                idle_at = landed
    return chosen


def leads(step: Step, host: Host, away: Set[Node], dropped: Set[Node]) -> dict[Node, int]:
    """How far ahead of each value backward must start to fetch it, so that each is just in time."""
    loads = sorted((node.loaded, node.loaded_at) for node in step.saved if node.loaded < len(step.clock))
    times = [step.clock[slot] for slot, _ in loads]
    needed = _needed(step, dropped)
    found, busy_from = {}, step.clock[-1]
    for node in sorted(away, key=lambda node: (-needed[node], node.number)):
        busy_from = min(busy_from, step.clock[needed[node]]) - node.size / host.rate
        _, position = loads[max(0, bisect.bisect_right(times, busy_from) - 1)]
        found[node] = position - step.makers[node.maker].position
    return found


def _needed(step: Step, dropped: Set[Node]) -> dict[Node, int]:
    """When each value is first read, by backward or by a replay."""
    needed = {node: node.loaded for node in step.nodes.values()}
    for maker in reversed(step.makers):
        if due := [needed[node] for node in maker.outputs if node in dropped or not node.saved]:
            for node in maker.inputs:
                needed[node] = min(needed[node], *due)
    return needed

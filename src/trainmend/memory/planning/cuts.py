"""Checkpoints that a sketch lacks.

Asking for the last of a run of dropped values brings the whole run back. Where that would not fit,
the run is cut where it is narrowest, by keeping the values that cross there.
"""

from itertools import accumulate

from trainmend.memory.planning.sketch import Sketch
from trainmend.memory.planning.step import Node, Step


def cuts_for(step: Step, sketch: Sketch, limit: int, caution: float) -> set[Node]:
    """`caution` is the share of a run's bytes that is taken to come back at once."""
    makers = step.makers
    dropped = [0, *accumulate(sum(n.size for n in maker.outputs if n in sketch.dropped) for maker in makers)]
    reach = _reach(step, sketch, dropped, limit / caution)
    widths = _widths(len(makers), reach)
    cuts: set[Node] = set()
    kept = start = 0
    for index, maker in enumerate(makers):
        for node in maker.outputs:
            if node not in sketch.dropped:
                kept += node.size if node.saved or node in sketch.anchors else 0
            elif node.loaded < len(step.levels):
                room = limit - kept - (step.levels[node.loaded] - step.saved_levels[node.loaded])
                before = dropped[start]
                if dropped[index] > before and (dropped[index + 1] - before) * caution > room:
                    places = (at for at in range(index - 1, start - 1, -1) if dropped[at + 1] > before)
                    at = min(places, key=lambda at: widths[at] / (dropped[at + 1] - dropped[start]))
                    made = (each for maker in makers[start : at + 1] for each in maker.outputs)
                    crossing = {each for each in made if reach.get(each, 0) > at}
                    cuts |= crossing
                    kept += sum(each.size for each in crossing)
                    start = at + 1
        if not widths[index]:
            start = index + 1
    return cuts


def _reach(step: Step, sketch: Sketch, dropped: list[int], longest: float) -> dict[Node, int]:
    """For each value that replays make, the last replay that reads it. Long skips are left to themselves."""
    reach = {}
    for index in sorted(sketch.replayed):
        for node in step.makers[index].inputs:
            replayed = node in sketch.dropped or not (node.saved or node in sketch.anchors)
            if replayed and dropped[index] - dropped[node.maker + 1] <= longest:
                reach[node] = index
    return reach


def _widths(count: int, reach: dict[Node, int]) -> list[int]:
    """The bytes that a cut after each maker would keep."""
    changes = [0] * (count + 1)
    for node, last in reach.items():
        size = node.size << 20 if node.overwritten else node.size  # such a value cannot be kept
        changes[node.maker] += size
        changes[last] -= size
    return list(accumulate(changes))

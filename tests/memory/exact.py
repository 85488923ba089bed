"""The least replay time of any schedule at all, by a shortest path over every set of resident values."""

import heapq

from memory.chains import last_reads


def least_time(layers, limit):
    """`limit` is in units. None if no schedule meets it."""
    count, last_read = len(layers), last_reads(layers)

    def size(resident):
        return sum(layers[index].units for index in resident)

    def moves(stage, resident):
        index = stage if stage < count else 2 * count - 1 - stage
        held = {value for value in resident if last_read[value] >= stage}
        for value in resident - held:
            yield 0, stage, resident - {value}
        if stage < count:
            yield 0, stage + 1, resident | {index}
            return
        if index in resident or not layers[index].saved:
            yield 0, stage + 1, resident
        for value, layer in enumerate(layers[: index + 1]):
            if value not in resident and resident.issuperset(layer.inputs):
                yield layer.cost, stage, resident | {value}

    frontier, done = [(0, 0, ())], set()
    while frontier:
        time, behind, resident = heapq.heappop(frontier)
        if -behind == 2 * count:
            return time
        if (behind, resident) not in done:
            done.add((behind, resident))
            for cost, stage, after in moves(-behind, frozenset(resident)):
                if size(after) <= limit:
                    heapq.heappush(frontier, (time + cost, -stage, tuple(sorted(after))))
    return None

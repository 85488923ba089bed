"""Where cudaMalloc puts a segment. It matters because, of two equal free blocks, the lower one is used.

As traces show it: the driver maps address space in multiples of 32 MiB, which Linux hands out from the
top down, and packs later segments into the tails that this leaves, best fit first.
"""

from trainmend.memory.allocator.pool import Pool
from trainmend.memory.allocator.settings import round_up
from trainmend.sizes import MIB

_MAPPING = 32 * MIB
_TOP = 1 << 53


class Addresses:
    """Addresses are stretched, keeping their order, so that no two mappings or segments touch."""

    def __init__(self) -> None:
        self._unmapped = Pool()
        self._unmapped.add(0, _TOP)
        self._tails = Pool()
        self._mappings: dict[int, int] = {}  # sizes, by stretched start

    def take(self, size: int) -> int:
        tails = self._tails
        index = tails.first_of(size)
        if index == len(tails.order):
            index = tails.index_of(self._map(round_up(size, _MAPPING)))
        return 2 * tails.cut(index, size, 1)[0]

    def give(self, address: int, size: int) -> None:
        start = self._tails.add(address // 2, size)
        if self._tails.sizes[start] == self._mappings.get(start):
            self._tails.remove(start)
            self._unmapped.add(start // 2, self._mappings.pop(start))

    def _map(self, size: int) -> int:
        hole = max(start for start, room in self._unmapped.sizes.items() if room >= size)
        if rest := self._unmapped.remove(hole) - size:
            self._unmapped.add(hole, rest)
        start = 2 * (hole + rest)
        self._mappings[start] = size
        return self._tails.add(start, size)

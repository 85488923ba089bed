"""The allocator with `expandable_segments`: one range for each pool, mapped and unmapped by the page."""

from collections import defaultdict

from trainmend.memory.allocator.cache import Cache, Place
from trainmend.memory.allocator.pool import ADDRESS_BITS, ADDRESS_MASK, Pool
from trainmend.memory.allocator.settings import GRAIN, SMALL, SMALL_SEGMENT, Settings, round_up

_RANGE = 1 << 54


def _unmapped_range() -> Pool:
    holes = Pool()
    holes.add(0, _RANGE)
    return holes


class ExpandableCache(Cache):
    def __init__(self, settings: Settings, limit: int) -> None:
        super().__init__(settings, limit)
        self._holes: defaultdict[Pool, Pool] = defaultdict(_unmapped_range)

    def take(self, pool: Pool, size: int) -> Place | None:
        order, index = pool.order, pool.first_of(size)
        if index == len(order):
            return self._take_anew(pool, size)
        # A block that could grow into the hole behind it is ranked by that size, so it is used last.
        holes = self._holes[pool].sizes
        while index + 1 < len(order) and _reach(order[index + 1], holes) < _reach(order[index], holes):
            index += 1
        found, settings = order[index] >> ADDRESS_BITS, self.settings
        if found >= (settings.max_split if size < settings.max_split else size + settings.non_split_rounding):
            return self._take_anew(pool, size)
        return pool.cut(index, size, GRAIN)

    def empty(self) -> None:
        for (_, small), pool in self.pools.items():
            page = self._page(small)
            for start, size in pool.blocks():
                first, last = round_up(start, page), (start + size) // page * page
                if first < last:
                    pool.remove(start)
                    self._holes[pool].add(first, last - first)
                    self.reserved -= last - first
                    for begin, end in (start, first), (last, start + size):
                        if begin < end:
                            pool.add(begin, end - begin)

    def _page(self, small: bool) -> int:
        return SMALL_SEGMENT if small else self.settings.large_segment

    def _grow(self, pool: Pool, size: int) -> Place | None:
        # PyTorch holds the whole request against the limit, even if part of it is mapped already.
        if self.reserved + self.settings.segment_for(size) > self.limit:
            return None
        holes = self._holes[pool]
        starts = (pool.starts.get(hole, hole) for hole in sorted(holes.sizes))
        start = next(start for start in starts if _has_room(start, size, pool, holes))
        while (short := size - pool.sizes.get(start, 0)) > 0:
            hole = start + size - short
            pages = min(round_up(short, self._page(size <= SMALL)), holes.sizes[hole])
            if self.reserved + pages > self.limit:
                return None
            holes.cut(holes.index_of(hole), pages, 1)
            pool.add(hole, pages)
            self.reserved += pages
        return pool.cut(pool.index_of(start), size, GRAIN)


def _reach(key: int, holes: dict[int, int]) -> int:
    size = key >> ADDRESS_BITS
    return size + holes.get((key & ADDRESS_MASK) + size, 0)


def _has_room(start: int, size: int, pool: Pool, holes: Pool) -> bool:
    """Whether nothing is in use in the `size` bytes from `start`."""
    end = start
    while end < start + size and (length := pool.sizes.get(end) or holes.sizes.get(end)):
        end += length
    return end >= start + size

"""The allocator as it is by default: segments from cudaMalloc, which go back only whole."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable

from trainmend.memory.allocator.addresses import Addresses
from trainmend.memory.allocator.pool import ADDRESS_BITS, Pool
from trainmend.memory.allocator.settings import GRAIN, SMALL, UNLIMITED, Settings

Place = tuple[int, int]  # a start, and the size that counts as allocated


class Cache:
    def __init__(self, settings: Settings, limit: int) -> None:
        self.settings = settings
        self.limit = limit
        self.reserved = self.peak_reserved = self.retries = 0
        self.pools: defaultdict[tuple[int, bool], Pool] = defaultdict(Pool)  # by stream, and whether small
        self.give: Callable[[Pool, int, int], object] = Pool.add  # not a method, which would be a second call
        self._addresses = Addresses()
        self._segments: dict[int, int] = {}  # sizes, by start

    def take(self, pool: Pool, size: int) -> Place | None:
        """`size` is rounded already. None is an out-of-memory error."""
        order = pool.order
        index = bisect_left(order, size << ADDRESS_BITS)
        if size <= SMALL:
            if index < len(order):
                return pool.cut(index, size, GRAIN)
        elif index < len(order):
            found, settings = order[index] >> ADDRESS_BITS, self.settings
            if found < settings.max_split:
                return pool.cut(index, size, SMALL + 1)
            if size >= settings.max_split and found < size + settings.non_split_rounding:
                return pool.cut(index, size, UNLIMITED)
        return self._take_anew(pool, size)

    def empty(self) -> None:
        for pool in self.pools.values():
            for start, _ in self._idle(pool):
                self._release(pool, start)

    def _take_anew(self, pool: Pool, size: int) -> Place | None:
        place = self._grow(pool, size)
        if place is None and self._release_oversized(pool, size):
            place = self._grow(pool, size)
        if place is None:
            self.empty()
            self.retries += 1
            place = self._grow(pool, size)
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return place

    def _grow(self, pool: Pool, size: int) -> Place | None:
        segment = self.settings.segment_for(size)
        if self.reserved + segment > self.limit:
            return None
        start = self._addresses.take(segment)
        self._segments[start] = segment
        self.reserved += segment
        pool.add(start, segment)
        least_rest = GRAIN if size <= SMALL else SMALL + 1 if size < self.settings.max_split else UNLIMITED
        return pool.cut(pool.index_of(start), size, least_rest)

    def _idle(self, pool: Pool) -> list[Place]:
        """The segments of which no part is in use, the smallest first."""
        return [(start, size) for start, size in pool.blocks() if self._segments.get(start) == size]

    def _release(self, pool: Pool, start: int) -> None:
        size = pool.remove(start)
        del self._segments[start]
        self._addresses.give(start, size)
        self.reserved -= size

    def _release_oversized(self, pool: Pool, size: int) -> bool:
        """Release one unsplit block that covers `size`, or else the largest ones until they do."""
        max_split = self.settings.max_split
        if max_split == UNLIMITED:
            return False
        wanted = max(size, max_split)
        oversized = [block for block in self._idle(pool) if block[1] >= max_split]
        for start, freed in [block for block in oversized if block[1] >= wanted][:1] or oversized[::-1]:
            self._release(pool, start)
            wanted -= freed
            if wanted <= 0:
                return True
        return False


class CollectingCache(Cache):
    """With `garbage_collection_threshold`: past a share of the limit, the longest idle segments go back."""

    def __init__(self, settings: Settings, limit: int) -> None:
        super().__init__(settings, limit)
        self.give = self._give
        self._searches = 0
        self._freed_at: dict[int, int] = {}

    def take(self, pool: Pool, size: int) -> Place | None:
        self._searches += size > SMALL
        return super().take(pool, size)

    def _give(self, pool: Pool, start: int, size: int) -> None:
        self._freed_at[pool.add(start, size)] = self._searches

    def _take_anew(self, pool: Pool, size: int) -> Place | None:
        threshold = self.settings.collection_threshold * self.limit
        idle = [
            (self._searches - self._freed_at[start], each, start)
            for (_, small), each in self.pools.items()
            if not small and self.reserved > threshold
            for start, _ in self._idle(each)
        ]
        while idle and self.reserved > threshold:
            mean = sum(age for age, _, _ in idle) / len(idle)
            for age, each, start in idle:
                if age >= mean:
                    self._release(each, start)
            idle = [entry for entry in idle if entry[0] < mean]
        return super()._take_anew(pool, size)

"""The scratch of CUB's sorts and scans, which many kernels are built on."""

from trainmend.frameworks.torch.standin.kernels.bench import Bench
from trainmend.frameworks.torch.standin.kernels.geometry import ceil_div, round_up

_ALIGNMENT = 256
_DIGITS = 256  # a radix sort takes eight bits a pass
_ONE_TILE = 2304
_TILE = 4608


def _packed(*sizes: int) -> int:
    """CUB lays its arrays out in one request, with room to align its start."""
    return sum(round_up(size, _ALIGNMENT) for size in sizes) + _ALIGNMENT - 1


def radix_sort(bench: Bench, count: int, key: int, value: int, bits: int | None = None) -> None:
    """Sort `count` pairs by the low `bits` of their keys. `key` and `value` are in bytes."""
    passes = ceil_div(8 * key if bits is None else bits, 8)
    if count <= _ONE_TILE:
        bench.scratch(1)
        return
    spare = count if passes > 1 else 0
    lookback = 4 * _DIGITS * ceil_div(count, _TILE)
    bench.scratch(_packed(8 * _DIGITS * passes, lookback, spare * key, spare * value, 4 * passes))


def scan(bench: Bench, count: int, itemsize: int) -> None:
    """A prefix sum, or a selection: each tile publishes its total, beside a flag as wide."""
    tiles = ceil_div(count * itemsize, 12 * 1024)
    bench.scratch(_packed((32 + tiles) * 2 * max(itemsize, 4)))


def sort_places(bench: Bench, count: int, itemsize: int, bits: int | None = None) -> None:
    """Sorted indices, and where each one came from: both stay held."""
    for _ in range(2):
        bench.buffer(count * itemsize)
    places = bench.buffer(count * itemsize)
    radix_sort(bench, count, itemsize, itemsize, bits)
    bench.give(places)

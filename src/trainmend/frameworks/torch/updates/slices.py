"""Where one huge weight can be cut, so that its update is rounded just as it is when whole."""

from collections.abc import Iterator

from torch import Tensor

GRAIN = 32768  # at::internal::GRAIN_SIZE, the least elements for a thread: a multiple of every vector width


def cuts(count: int, most: int, threads: int) -> Iterator[slice]:
    """Cover `count` elements with slices of at most `most`, or of one grain if that is more.

    A CPU kernel gives each thread an equal run of elements, and ends each run with scalar code that may
    round otherwise than its vector code (it does in bfloat16). So we cut where those runs end, and within
    them only into lengths that the threads share out in whole grains: the same elements get the scalar code.
    """
    run = -(-count // min(threads, -(-count // GRAIN)))
    for start in range(0, count, run):
        end = min(count, start + run)
        while start < end:
            grains = min(end - start, max(most, GRAIN)) // GRAIN
            if grains > threads:
                grains -= grains % threads
            stop = start + grains * GRAIN if grains else end
            yield slice(start, stop)
            start = stop


def laid_out_alike(weight: Tensor, others: list[Tensor]) -> bool:
    """Whether all are gapless and in one order, so that a kernel walks them as flat arrays."""
    if not weight.is_contiguous():
        span = 1
        for stride, size in sorted(_walk(weight)):
            if stride != span:
                return False
            span *= size
    return all(
        other.shape == weight.shape
        and other.dtype == weight.dtype
        and (other.stride() == weight.stride() or _walk(other) == _walk(weight))
        for other in others
    )


def _walk(tensor: Tensor) -> list[tuple[int, int]]:
    return [(stride, size) for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size != 1]

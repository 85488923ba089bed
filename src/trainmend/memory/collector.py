"""Keeps Python's cycle collector from mistaking a tape for a growing heap.

A pass adds tens of thousands of small objects, which backward frees again. Each collection in between
ages them, and every few steps that sets off a sweep of the whole heap, which takes as long as a GPU's step.
"""

import gc

_ALLOCATIONS = 200_000  # not `gc.disable`: a forward pass may never be followed by a backward one


class Lull:
    """The job's own garbage is collected as before, at most one pass later."""

    def __init__(self) -> None:
        self._theirs: int | None = None

    def begin(self) -> None:
        if self._theirs is None:
            self._theirs = gc.get_threshold()[0]
            if 0 < self._theirs < _ALLOCATIONS:
                gc.set_threshold(_ALLOCATIONS)

    def end(self) -> None:
        theirs, self._theirs = self._theirs, None
        if theirs is not None and gc.get_threshold()[0] == _ALLOCATIONS:  # else the job has set its own since
            gc.set_threshold(theirs)

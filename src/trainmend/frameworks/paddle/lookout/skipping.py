"""Carries a bad batch past Paddle's reader thread, which would die of it.

A notice travels through the loader's queue in the batch's place. So the job meets it in its turn, as in
PyTorch, and one that is read ahead but never drawn counts for nothing.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy
import paddle
from paddle.io import DataLoader
from paddle.io.dataloader import dataloader_iter, flat, worker

from trainmend.lookout.loading.failures import Failure
from trainmend.lookout.loading.passes import Pass
from trainmend.lookout.loading.skipping import Skipping
from trainmend.lookout.loading.watch import OURS, LoadWatch
from trainmend.lookout.places import without_our_frames

_PATIENCE = 0.05  # seconds between looks at whether the job has caught up


@dataclass
class Notice:
    """It holds no exception, whose frames would tie the iterator in a cycle: a forked worker that then
    collects the iterator hangs, waiting for threads that it does not have."""

    failure: Failure
    account: Any  # Paddle's own, in text

    @classmethod
    def of(cls, failure: Failure, error: Exception) -> "Notice":
        account: Any = worker._WorkerException
        return cls(failure, account(0, (type(error), error, without_our_frames(error.__traceback__))))

    def as_batch(self) -> list[Any]:
        return [numpy.zeros(1, "float32"), self]  # to the queue, a batch with no tensor is the end


def notice_in(data: Any) -> Notice | None:
    return data[-1] if type(data) is list and data and type(data[-1]) is Notice else None


class NoticeQueue:
    """The workers' queue of results, with notices in place of their errors."""

    class Tensors(list[Any]):
        notice: Notice

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def get(self, *args: Any, **kwargs: Any) -> Any:
        result = self._queue.get(*args, **kwargs)
        if not isinstance(result, tuple) or not (failure := getattr(result[1], OURS, None)):
            return result
        tensors = self.Tensors([paddle.base.core.DenseTensor()])
        tensors.notice = Notice(failure, result[1])
        arrays, structure = flat._flatten_batch(tensors.notice.as_batch())
        tensors[0].set(arrays[0], paddle.CPUPlace())
        return result[0], tensors, structure


class Relay:
    """The reader thread's side of one pass. With no `skipping`, the loader is ours and any error may pass."""

    def __init__(self) -> None:
        self.skipping: Skipping | None = None
        self.turn = threading.Lock()  # a data set that has no workers is read by one thread at a time
        self._excused = 0

    @classmethod
    def for_pass(cls, watch: LoadWatch, current: Pass, iterator: Any) -> "Relay":
        relay = cls()
        relay.skipping = Skipping(watch, current, partial(_load, watch, relay.turn, weakref.ref(iterator)))
        return relay

    def excuses(self, iterator: Any, failure: Failure) -> bool:
        """If not, it first lets the job reach the earlier notices: Paddle empties the queue as it raises."""
        if (skipping := self.skipping) is None:
            return True
        while not skipping.allows(failure, unsettled := self._excused - skipping.settled):
            if unsettled <= 0:
                skipping.refuse(failure)
                return False
            if iterator._thread_done_event.wait(_PATIENCE) or getattr(iterator, "_resume_worker_cnt", 0):
                break  # the job has left this pass
        self._excused += 1
        return True


def _load(watch: LoadWatch, turn: threading.Lock, source: Callable[[], Any], order: Any) -> Any:
    """Through a loader of one batch that is set up like the job's."""
    like = source()
    batched = like._auto_collate_batch
    loader = DataLoader(
        like._dataset,
        places=like._places,
        batch_sampler=[order if batched else [order]],
        collate_fn=like._collate_fn if batched else partial(_convert_one, like._collate_fn),
        use_buffer_reader=like._use_buffer_reader,
        num_workers=min(1, like._num_workers),
        use_shared_memory=like._use_shared_memory,
        worker_init_fn=like._worker_init_fn,
    )
    # Starting an iterator draws its workers' seed from NumPy, or makes it the one that is closed at exit.
    random_state, closed_at_exit = numpy.random.get_state(), dataloader_iter._loader
    with turn, watch.reloading(like._num_workers):
        try:
            iterator = iter(loader)
        finally:
            dataloader_iter._loader = closed_at_exit
            if like._num_workers:
                numpy.random.set_state(random_state)
        (data,) = iterator
    return notice.failure if (notice := notice_in(data)) else data


def _convert_one(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    return convert(samples[0])

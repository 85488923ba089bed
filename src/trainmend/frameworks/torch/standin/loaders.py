"""Data loaders that work in this process, and end once the script has shown what it does with a batch."""

import collections
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils import worker
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from trainmend.frameworks.torch.standin.batches import tensors_within
from trainmend.frameworks.torch.standin.progress import Progress
from trainmend.memory.recording import Give, Take
from trainmend.sizes import MIB

_VALIDATION_BATCHES = 3
_SURVEY_SECONDS, _QUICK_BATCH = 1.0, 0.02
_SURVEY_KEPT = 16
_LONGEST_PREPARATION = 60.0  # seconds for a loop that only reads, to count words or average pixels
_LIGHTNING_BATCHES = _VALIDATION_BATCHES + 1
_LIGHTNING = (
    "lightning.pytorch",
    "lightning.fabric.utilities",
    "lightning_fabric.utilities",
    "pytorch_lightning",
)


class _Iterator:
    def __init__(self, loader: DataLoader[Any], progress: Progress) -> None:
        self._loader, self._progress = loader, progress
        self._as_worker = bool(loader.num_workers) and isinstance(loader.dataset, IterableDataset)
        self._inner = _in_this_process(loader)
        self._ahead: collections.deque[Any] = collections.deque()
        self._given = 0
        self._shapes: set[tuple[Any, ...]] = set()
        self._surveyed = False
        self._slowest = 0.0
        self._started = time.monotonic()
        self._passes, self._calls = progress.passes, progress.calls
        self._marks: list[int] = []  # how many events there were, as each batch was asked for

    def __iter__(self) -> "_Iterator":
        return self

    def __len__(self) -> int:
        return len(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __next__(self) -> Any:
        progress = self._progress
        trains, feeds_a_model = progress.passes > self._passes, progress.calls > self._calls
        if trains:
            vars(self._loader)["_trains"] = True
        self._marks.append(len(progress.ledger.events))
        progress.validating = False
        if self._has_given_enough(trains, feeds_a_model):
            progress.ledger.recording.coverage.shortened_loaders += self._remaining() != 0
            progress.batches.loader_is_ending = trains and _is_read_ahead()
            if not trains:
                self._allow_for_the_rest()
            raise StopIteration
        if self._given >= 2 and feeds_a_model and not self._surveyed:
            self._survey(trains)
        batch = self._ahead.popleft() if self._ahead else self._fetch()
        self._given += 1
        progress.validating = progress.passes > 0 and "_trains" not in vars(self._loader)
        progress.batches.loader_is_ending |= trains and "_is_counted" in vars(self._loader)
        progress.batches.fetched += 1
        progress.batches.loader_size = _batch_size(self._loader, batch)
        return batch

    def _has_given_enough(self, trains: bool, feeds_a_model: bool) -> bool:
        if not self._given or self._is_endless():
            return False
        if self._progress.stopped:
            return True
        if trains:
            return self._progress.has_trained_enough and "_is_counted" not in vars(self._loader)
        if feeds_a_model:
            return self._given >= _VALIDATION_BATCHES and "_trains" not in vars(self._loader)
        return time.monotonic() - self._started > _LONGEST_PREPARATION

    def _is_endless(self) -> bool:
        """Its owner counts the batches, and would not expect it to end."""
        return not isinstance(self._loader.dataset, IterableDataset) and self._remaining() is None

    def _remaining(self) -> int | None:
        try:
            return len(self._inner) - self._given
        except (TypeError, NotImplementedError):
            return None

    def _fetch(self) -> Any:
        start = time.monotonic()
        with _AsWorker(self._loader if self._as_worker else None):
            batch = next(self._inner)
        self._slowest = max(self._slowest, time.monotonic() - start)
        self._shapes.add(tuple(tensor.shape[1:] for tensor in tensors_within(batch)))
        return batch

    def _survey(self, trains: bool) -> None:
        """Where batches differ, look ahead for a moment and give the largest next."""
        self._surveyed = True
        deadline = time.monotonic() + _SURVEY_SECONDS
        largest: list[Any] = []
        try:
            for count in range(sys.maxsize):
                alike = len(self._shapes) == 1 and (self._slowest > _QUICK_BATCH or count >= _SURVEY_KEPT)
                if alike or time.monotonic() > deadline:
                    break
                batch = self._fetch()
                largest = [max([*largest, batch], key=_elements)]
                if len(self._ahead) < _SURVEY_KEPT:
                    self._ahead.append(batch)
        except StopIteration:
            self._progress.batches.saw_the_largest |= trains
        if largest and _elements(largest[0]) > _elements(self._ahead[0]):
            self._ahead = collections.deque(
                [*largest, *(each for each in self._ahead if each is not largest[0])]
            )

    def _allow_for_the_rest(self) -> None:
        """A validation loop that keeps something of each batch on the card would keep it of those skipped."""
        ledger, remaining = self._progress.ledger, self._remaining()
        if not remaining or len(self._marks) < 4:
            return
        growth, kept = [], []
        for start, end in zip(self._marks[-3:-1], self._marks[-2:], strict=True):
            taken = [event.block for event in ledger.events[start:end] if type(event) is Take]
            given = {event.block for event in ledger.events[start:end] if type(event) is Give}
            growth.append(
                sum(ledger.blocks[n].size for n in taken) - sum(ledger.blocks[n].size for n in given)
            )
            kept = [number for number in taken if number not in given]
        # Where batches differ, a little growth may be only that.
        each = min(growth)
        if not kept or each * (remaining if len(self._shapes) == 1 else 1) <= MIB:
            return
        joined = [
            n for n in kept if ledger.blocks[n].operator == "cat" and ledger.blocks[n].size > 1.5 * each
        ]
        if joined:  # each batch is joined to all before it, and for a moment there are two of the whole
            before = ledger.take(each * (remaining + self._given - 1), "cat", ledger.places.now(None), None)
            ledger.blocks[before].kind = "activations"
        ledger.repeat(min(joined or kept, key=lambda n: abs(ledger.blocks[n].size - each)), each, remaining)
        if joined:
            ledger.give(before)


class _AsWorker:
    """For data sets that ask which worker they are in."""

    def __init__(self, loader: DataLoader[Any] | None) -> None:
        self._loader = loader

    def __enter__(self) -> None:
        if self._loader is not None:
            information = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=self._loader.dataset)
            vars(worker)["_worker_info"] = information

    def __exit__(self, *_: object) -> None:
        if self._loader is not None:
            vars(worker)["_worker_info"] = None


def _in_this_process(loader: DataLoader[Any]) -> Any:
    settings = {name: vars(loader)[name] for name in ("num_workers", "pin_memory", "timeout")}
    vars(loader).update(dict.fromkeys(settings, 0))
    try:
        with _AsWorker(loader if settings["num_workers"] else None):
            if settings["num_workers"] and loader.worker_init_fn:
                loader.worker_init_fn(0)
            return _SingleProcessDataLoaderIter(loader)
    finally:
        vars(loader).update(settings)


def _elements(batch: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_within(batch))


def _batch_size(loader: DataLoader[Any], batch: Any) -> int | None:
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    try:
        return min(size, len(loader.dataset)) if size else None  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):
        return size


def _caller_is(*packages: str, depth: int) -> bool:
    return str(sys._getframe(depth + 1).f_globals.get("__name__")).startswith(packages)


def _is_read_ahead() -> bool:
    """A prefetcher, such as Accelerate's, still holds a batch when its loader ends."""
    return sys._getframe(2).f_code.co_name in ("__iter__", "__next__", "next", "preload")


def install(current: Callable[[], Progress]) -> None:
    whole_length = DataLoader.__len__

    def iterate(loader: DataLoader[Any]) -> Iterator[Any]:
        with torch._C.DisableTorchFunction():
            return _Iterator(loader, current())

    def length(loader: DataLoader[Any]) -> int:
        # Lightning validates when it has counted to the end, not when the loader ends.
        whole = whole_length(loader)
        if not _caller_is(*_LIGHTNING, depth=1):
            return whole
        vars(loader)["_is_counted"] = True
        if whole > _LIGHTNING_BATCHES:
            current().ledger.recording.coverage.shortened_loaders += 1
        return min(whole, _LIGHTNING_BATCHES)

    DataLoader.__iter__ = iterate  # type: ignore[method-assign, assignment]
    DataLoader.__len__ = length  # type: ignore[method-assign]

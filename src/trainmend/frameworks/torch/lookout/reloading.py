"""Loads a stand-in for a bad batch, through a loader of one batch that is set up like the job's."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from trainmend.lookout.loading.watch import LoadWatch

_KEPT = ("dataset", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context")


def reloader(watch: LoadWatch, loader: DataLoader[Any]) -> Callable[[Any], Any]:
    """It does not hold the loader, which may hold it: workers would then outlive both."""
    options = {name: getattr(loader, name) for name in _KEPT}
    # A data set that is read by workers may not be fit to read here: it would open files that they inherit.
    options["num_workers"] = min(1, loader.num_workers)
    return partial(_load, watch, options, loader._auto_collation)


def _load(watch: LoadWatch, options: dict[str, Any], batched: bool, order: Any) -> Any:
    sampling: dict[str, Any] = (
        {"batch_sampler": [order]} if batched else {"sampler": [order], "batch_size": None}
    )
    generator = torch.Generator(torch.get_default_device())  # so that the job's own is not drawn from
    generator.manual_seed(len(watch.post.skipped))
    with watch.reloading(options["num_workers"]):
        try:
            return next(iter(DataLoader(**options, **sampling, generator=generator)))
        except Exception as error:
            if failure := watch.take_failure():
                traceback.clear_frames(error.__traceback__)  # they hold the worker, in a cycle
                return failure
            raise

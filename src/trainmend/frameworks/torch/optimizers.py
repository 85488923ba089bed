"""What the first optimizer update will take, found by running it on tensors that hold no data."""

import gc
import inspect
import weakref
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.optim.optimizer import Optimizer, _default_to_fused_or_foreach
from torch.utils._python_dispatch import TorchDispatchMode

from trainmend.frameworks.torch.operators import tensors_in
from trainmend.frameworks.torch.storages import is_dense
from trainmend.memory.verdict import Update


class _Counter(TorchDispatchMode):
    """Counts the bytes of the meta tensors that are made under it."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.live: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self.bytes = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {tensor.untyped_storage() for tensor in tensors_in(args)}
        for tensor in tensors_in(result):
            storage = tensor.untyped_storage()
            if tensor.is_meta and storage not in given and storage not in self.live:
                self.live.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.bytes += size
        self.peak = max(self.peak, self.bytes)


def first_update(device: torch.device, before: int) -> Update:
    """Add up the job's optimizers, over the weights on `device` that have a gradient."""
    found = [thing for thing in gc.get_objects() if issubclass(type(thing), Optimizer)]
    counted: set[Tensor] = set()
    state = scratch = doubtful = 0
    # Lightning and Accelerate wrap a stock optimizer in another, over the same weights.
    for optimizer in sorted(found, key=lambda optimizer: not _is_stock(optimizer)):
        groups = [
            {**group, "params": weights}
            for group in vars(optimizer).get("param_groups", ())
            if (
                weights := [
                    w
                    for w in group["params"]
                    if w.grad is not None and w.device == device and w not in counted
                ]
            )
        ]
        weights = [weight for group in groups for weight in group["params"] if is_dense(weight)]
        if not weights:
            continue
        counted.update(weights)
        present = tensors_in([list(optimizer.state.get(weight, {}).values()) for weight in weights])
        has = sum(tensor.nbytes for tensor in present if is_dense(tensor) and tensor.device == device)
        if outcome := _rehearse(optimizer, groups):
            state += max(0, outcome[0] - has)
            scratch = max(scratch, outcome[1])
        else:  # most keep two moments, as Adam does, and work on a weight or two at a time
            sizes = [weight.nbytes for weight in weights]
            doubtful += max(0, 2 * sum(sizes) - has) + 2 * max(sizes)
    return Update(before, state, scratch, doubtful)


def _is_stock(optimizer: Optimizer) -> bool:
    """Only these are rehearsed: anyone else's `step` may count, print or draw random numbers."""
    return type(optimizer).__module__.startswith("torch.optim.")


def _rehearse(optimizer: Optimizer, groups: list[dict[str, Any]]) -> tuple[int, int] | None:
    """The state that `step` keeps, and the most that it takes besides."""
    if not _is_stock(optimizer):
        return None
    fused = all(group.get("fused") for group in groups)
    double = object.__new__(type(optimizer))
    vars(double).update(
        vars(optimizer), state=defaultdict(dict), param_groups=[_on_meta(group) for group in groups]
    )
    step = inspect.unwrap(type(optimizer).step)  # the wrappers would call the job's hooks
    counter = _Counter()

    def two_steps() -> None:
        with torch.no_grad(), counter:
            step(double)
            step(double)  # only now is all of the state there while the temporaries are

    with ThreadPoolExecutor(1) as thread:  # which has none of the job's modes, nor ours
        if thread.submit(two_steps).exception():  # it needs a closure, sparse gradients or real values
            return None
    return counter.bytes, 0 if fused else counter.peak - counter.bytes


def _on_meta(group: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = {
        key: float(value) if isinstance(value, Tensor) else value for key, value in group.items()
    }
    copy.update(params=[], fused=False, capturable=False)
    if group.get("foreach", False) is None:
        copy["foreach"] = not group.get("fused") and _default_to_fused_or_foreach(group["params"], False)[1]
    for weight in group["params"]:
        stand_in = torch.empty_like(weight, device="meta")
        stand_in.grad = torch.empty_like(stand_in)
        copy["params"].append(stand_in)
    return copy

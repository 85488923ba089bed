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
        groups = _groups_to_update(optimizer, device, counted)
        weights = [weight for group in groups for weight in group["params"]]
        if not weights:
            continue
        counted.update(weights)
        if outcome := _rehearse(optimizer, groups):
            state += outcome[0]
            scratch = max(scratch, outcome[1])
        else:  # most keep two moments, as Adam does, and work on a weight or two at a time
            fresh = sum(weight.nbytes for weight in weights if not optimizer.state.get(weight))
            doubtful += 2 * fresh + 2 * max(weight.nbytes for weight in weights)
    return Update(before, state, scratch, doubtful)


def _groups_to_update(
    optimizer: Optimizer, device: torch.device, counted: set[Tensor]
) -> list[dict[str, Any]]:
    def is_due(weight: Tensor) -> bool:
        return (
            weight.grad is not None and is_dense(weight) and weight.device == device and weight not in counted
        )

    groups = vars(optimizer).get("param_groups", ())
    return [{**group, "params": due} for group in groups if (due := list(filter(is_due, group["params"])))]


def _is_stock(optimizer: Optimizer) -> bool:
    """Only these are rehearsed: anyone else's `step` may count, print or draw random numbers."""
    return type(optimizer).__module__.startswith("torch.optim.")


def _rehearse(optimizer: Optimizer, groups: list[dict[str, Any]]) -> tuple[int, int] | None:
    """The state that `step` adds, and the most that it takes besides."""
    if not _is_stock(optimizer):
        return None
    fused = all(group.get("fused") for group in groups)
    double = object.__new__(type(optimizer))
    vars(double).update(vars(optimizer), state=defaultdict(dict), param_groups=[])
    for group in groups:
        double.param_groups.append(copy := _on_meta(group))
        for weight, stand_in in zip(group["params"], copy["params"], strict=True):
            for name, value in optimizer.state.get(weight, {}).items():  # as after resuming
                double.state[stand_in][name] = _stand_in(value)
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


def _stand_in(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_like(value, device="meta") if value.dim() else value.to("cpu", copy=True)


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

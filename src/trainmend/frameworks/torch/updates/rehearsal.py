"""What an update will take, found by running it on tensors that hold no data."""

import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.optim.optimizer import Optimizer, _default_to_fused_or_foreach
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainmend.frameworks.torch.updates.pieces import Part, is_array
from trainmend.frameworks.torch.updates.stock import Group, State, step_double, stock_class


class Rehearsed(NamedTuple):
    arrays: list[int]  # the bytes of each array of state, once it is all there
    scratch: int


class _Counter(TorchDispatchMode):
    """Counts the bytes of the meta tensors that are made under it."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.live: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self.bytes = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func._schema.name.endswith("_") and _meta_storages(args[:1]):
            return args[0] if func._schema.returns else None  # it makes nothing, and meta kernels are slow
        result = func(*args, **(kwargs or {}))
        for storage in _meta_storages(result) - _meta_storages(args):
            if storage not in self.live:
                self.live.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.bytes += size
        self.peak = max(self.peak, self.bytes)


def rehearse(optimizer: Optimizer, group: Group, parts: list[Part]) -> Rehearsed | None:
    """Update stand-ins for these parts of a group. None if that needs the job's code, or real values."""
    if not stock_class(optimizer):
        return None
    options = _options_on_meta(group, [part.weight for part in parts])
    counter = _Counter()

    def two_steps() -> Rehearsed:
        weights = [_stand_in(part) for part in parts]
        state: dict[Tensor, State] = {
            weight: {name: _state_like(part, value) for name, value in present.items()}
            for part, weight in zip(parts, weights, strict=True)
            if (present := optimizer.state.get(part.weight))
        }
        with counter:
            for _ in range(2):  # only in the second is all of the state there while the temporaries are
                state = step_double(optimizer, [{**options, "params": weights}], state)
        arrays = [value.nbytes for each in state.values() for value in each.values() if is_array(value)]
        return Rehearsed(arrays, 0 if group.get("fused") else counter.peak - counter.bytes)

    with ThreadPoolExecutor(1) as thread:  # which has none of the job's modes, nor ours
        outcome = thread.submit(two_steps)
        return None if outcome.exception() else outcome.result()


def _meta_storages(values: Any) -> set[UntypedStorage]:
    return {
        leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.is_meta
    }


def _stand_in(part: Part) -> Tensor:
    shape = (part.span.stop - part.span.start,) if part.span else part.weight.shape
    weight = torch.empty(shape, dtype=part.weight.dtype, device="meta")
    weight.grad = torch.empty_like(weight)
    return weight


def _state_like(part: Part, value: Any) -> Any:
    if is_array(value):
        return part.of(torch.empty(value.shape, dtype=value.dtype, device="meta"))
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value


def _options_on_meta(group: Group, weights: list[Tensor]) -> Group:
    options: Group = {key: _as_number(value) for key, value in group.items() if key != "params"}
    options.update(fused=False, capturable=False, differentiable=False)
    if group.get("foreach", False) is None:
        options["foreach"] = not group.get("fused") and _default_to_fused_or_foreach(weights, False)[1]
    return options


def _as_number(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_number, value))
    return float(value) if isinstance(value, Tensor) and value.numel() == 1 else value

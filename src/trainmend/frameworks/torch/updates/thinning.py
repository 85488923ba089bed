"""Taking over the updates of PyTorch's optimizers, one parameter group at a time.

Every stock `step` runs its closure, then for each group has `_init_group` fill some lists, and updates what
is in them. Our `_init_group` updates the group in pieces and leaves the lists empty. That place
lies inside every hook, scheduler and wrapper, is looked up as late as can be, and is no part of any instance.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

from trainmend.frameworks.torch.faults import without_our_frames
from trainmend.frameworks.torch.updates.file_store import FileStore
from trainmend.frameworks.torch.updates.pieces import Plan, is_on, plan
from trainmend.frameworks.torch.updates.pinned_store import PinnedStore
from trainmend.frameworks.torch.updates.stepping import Stepping
from trainmend.frameworks.torch.updates.stock import (
    SEPARABLE,
    Group,
    groups_of,
    is_double,
    live_optimizers,
    stock_class,
)
from trainmend.frameworks.torch.updates.store import Store
from trainmend.lookout.handlers import raised_by_job
from trainmend.memory.verdict import Relief

_Method = Callable[..., Any]


def store_for(device: torch.device, relief: Relief) -> Store:
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if relief != "host":
        return Store(device)
    return PinnedStore(device) if device.type == "cuda" else FileStore(device)


def plan_for(optimizer: Optimizer, group: Group, store: Store) -> Plan | None:
    """None for a group that is to be updated plainly."""
    if not stock_class(optimizer) or (group.get("fused") and not store.away):  # fused has no temporaries
        return None
    found = plan(optimizer, group, store.device)
    return found if found and (store.away or len(found.pieces) > 1) else None


@contextlib.contextmanager
def thinned(device: torch.device, relief: Relief, on_fault: Callable[[str], None]) -> Iterator[None]:
    """While this is open, the stock optimizers of weights on `device` update them as `relief` says.

    It may be entered at any time, even from a step's hook or closure, and applies to that very step.
    `on_fault` hears once why the relief was lost, at a moment when it may close this context.
    """
    if relief == "none":
        yield
        return
    thinning = _Thinning(store_for(device, relief), on_fault)
    with contextlib.ExitStack() as stack:
        stack.callback(thinning.close)
        for kind in SEPARABLE:
            if "_init_group" in vars(kind):
                stack.enter_context(_wrapped(kind, "_init_group", thinning.init_group))
        if thinning.store.away:
            stack.enter_context(_wrapped(Optimizer, "state_dict", thinning.reading))
            stack.enter_context(_wrapped(Optimizer, "__getstate__", thinning.reading))
            stack.enter_context(_wrapped(Optimizer, "load_state_dict", thinning.loading))
            thinning.move_all_out()
        yield


class _Thinning:
    def __init__(self, store: Store, on_fault: Callable[[str], None]) -> None:
        self.store = store
        self._on_fault: Callable[[str], None] | None = on_fault
        self._active = True
        self._served: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()

    def init_group(self, real: _Method, optimizer: Optimizer, group: Group, *lists: Any, **named: Any) -> Any:
        if not is_double(optimizer):
            if self._active and self._update(optimizer, group):
                return (False, False) if isinstance(optimizer, torch.optim.Adagrad) else False
            self._bring_back(optimizer, group)
        return real(optimizer, group, *lists, **named)

    def reading(self, real: _Method, optimizer: Optimizer) -> Any:
        with contextlib.suppress(RuntimeError):  # no thread can start while Python shuts down
            self.store.expect_reads()
        return real(optimizer)

    def loading(self, real: _Method, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Move each tensor out as it is loaded: all of them at once may not fit on the device."""

        def placed(place: _Method, weight: Tensor, *args: Any, **kwargs: Any) -> Any:
            value = place(weight, *args, **kwargs)
            if is_on(weight, self.store.device):
                self.store.take(value)
            return value

        if not (self._active and stock_class(optimizer)):
            return real(optimizer, *args, **kwargs)
        self._served[id(optimizer)] = optimizer
        with _wrapped(Optimizer, "_process_value_according_to_param_policy", placed), torch.no_grad():
            return real(optimizer, *args, **kwargs)

    def move_all_out(self) -> None:
        try:
            for optimizer in live_optimizers():
                for group in groups_of(optimizer):
                    if plan_for(optimizer, group, self.store):
                        self._move_out(optimizer, group)
        except Exception as error:
            if raised_by_job(error):
                raise  # otherwise the update meets the same fault, and can report it

    def close(self) -> None:
        self._active = False
        self.store.close()
        try:
            for optimizer in list(self._served.values()):
                for group in groups_of(optimizer):
                    self._bring_back(optimizer, group)
        except torch.OutOfMemoryError:
            self._report("the optimizer's state does not fit back on the device")
        self._served.clear()

    def _update(self, optimizer: Optimizer, group: Group) -> bool:
        """False if the group is still to be updated."""
        # The compiler calls `_init_group` once, and would compile an update of the empty lists.
        if torch._guards.TracingContext.try_get():
            return self._give_up("the optimizer's step is compiled")
        stepping = None
        try:
            if not (found := plan_for(optimizer, group, self.store)):
                return False
            self._move_out(optimizer, group)
            stepping = Stepping(optimizer, found, self.store)
            stepping.run()
        except Exception as error:
            if (stepping and stepping.begun) or raised_by_job(error):
                raise
            return self._give_up(f"{type(error).__name__}: {error}")
        if self.store.refusal:
            self._report(self.store.refusal)
        return True

    def _move_out(self, optimizer: Optimizer, group: Group) -> None:
        if self.store.away:
            self._served[id(optimizer)] = optimizer
            for weight in group["params"]:
                if is_on(weight, self.store.device):
                    for value in optimizer.state.get(weight, {}).values():
                        self.store.take(value)

    def _bring_back(self, optimizer: Optimizer, group: Group) -> None:
        if id(optimizer) in self._served:
            for weight in group["params"]:
                if weight.device == self.store.device:
                    self.store.bring_back(optimizer.state.get(weight, {}))

    def _give_up(self, reason: str) -> bool:
        self._active = False
        self._report(reason)
        return False

    def _report(self, reason: str) -> None:
        on_fault, self._on_fault = self._on_fault, None
        if on_fault:
            on_fault(reason)


@contextlib.contextmanager
def _wrapped(owner: type, name: str, around: _Method) -> Iterator[None]:
    """Have `around(real, ...)` called in place of a method."""
    own, real = vars(owner)[name], getattr(owner, name)
    call: _Method = functools.partial(around, real)

    @functools.wraps(real)
    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    setattr(owner, name, method)
    try:
        yield
    finally:
        call = real
        if vars(owner)[name] is method:  # or the compiler has wrapped it in its turn, and that must stay
            setattr(owner, name, own)

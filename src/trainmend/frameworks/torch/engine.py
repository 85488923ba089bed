"""Stands between the job and a session: one thread at a time, and no fault of ours kills the run."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from trainmend.frameworks.torch.calls import Block
from trainmend.frameworks.torch.faults import raised_by_job
from trainmend.frameworks.torch.operators import Traits, tensors_in, traits_of
from trainmend.frameworks.torch.saved import Saved
from trainmend.frameworks.torch.session import Session, Step, in_backward
from trainmend.frameworks.torch.side_effects import faithful
from trainmend.frameworks.torch.storages import is_dense
from trainmend.memory.budget import Budget, Listener
from trainmend.memory.meter import Meter

T = TypeVar("T")
REFUSED = 2  # the exit status


class Unsupported(Exception):
    """The job does something under which a replay would not be safe."""


def _searches_for_a_kernel(traits: Traits) -> bool:
    return traits.name in ("convolution", "convolution_backward") and torch.backends.cudnn.benchmark


class Engine:
    def __init__(self, budget: int, meter_for: Callable[[torch.device], Meter], listener: Listener) -> None:
        self.active = True
        self._size = budget
        self._meter_for = meter_for
        self._listener = listener
        self.start_over()

    def start_over(self) -> None:
        """Forget the session, as a forked child must."""
        self.session: Session | None = None
        self._trained = False
        self._lock = threading.Lock()
        self._holder: int | None = None
        self._released: deque[tuple[Session, Block | None, int]] = deque()

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        traits = traits_of(func)
        if traits.passive:
            return func(*args, **kwargs)
        if self.session is None and torch.cuda.is_initialized():
            self._guarded(self._notice_gpu, args)
        session = self.session
        if session is None or not self.active:
            return faithful(func, args)(*args, **kwargs)
        step = None if session.idle else self._guarded(session.before, func, traits, args, kwargs)
        self._stop_if_refused()
        kernel = faithful(step.kernel if step else func, args)
        result, scratch = self._call(session, step, traits, lambda: kernel(*args, **kwargs))
        if step:
            self._guarded(session.after, step, args, result, scratch)
        return result

    def pack(self, tensor: Tensor) -> Saved:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch() if is_dense(tensor) else contextlib.nullcontext(),
        ):
            handle = Saved(tensor)
        self._guarded(self._save, handle, tensor)
        return handle

    def unpack(self, handle: Saved) -> Tensor:
        handle.check_version()
        if handle.block is None or self.session is None:
            return handle.tensor()
        # Not guarded: if a dropped tensor cannot be brought back, there is no right way to go on.
        return self._locked(self.session.keeper.load, handle)

    def make_room(self, need: int) -> None:
        """For work that we will not see."""
        if self.session:
            self._guarded(self.session.keeper.scheduler.make_room, need)

    def expose(self, storage: UntypedStorage) -> None:
        """The job is taking a raw pointer to the storage, and may write through it."""
        if self.session and self.session.keeper.count:
            self._guarded(self.session.keeper.before_write, [storage])

    def rebound(self, tensor: Tensor) -> None:
        if self.session and self.session.keeper.count:
            self._guarded(self.session.keeper.rebound, tensor)

    def before_update(self) -> None:
        if self.session and not in_backward():
            self._guarded(self.session.catch_up, True)
            self._stop_if_refused()

    def finish(self) -> None:
        if self.session:
            self._guarded(self.session.close_pass)
            self._guarded(self.session.budget.check_peak)
        self.active = False

    def step_aside(self, reason: str) -> None:
        if self.active:
            self.active = False
            if self.session:
                self.session.budget.meter.relent()
                self._locked(self.session.keeper.give_all_back)
            self._listener.stepped_aside(reason)

    def _call(
        self, session: Session, step: Step | None, traits: Traits, call: Callable[[], T]
    ) -> tuple[T, int]:
        while True:
            try:
                if step is None or step.footprint.measured or not step.footprint.large:
                    return call(), 0
                if session.device.type == "cuda" and _searches_for_a_kernel(traits):
                    call()  # cuDNN's search takes whatever memory is free, which is not what the call needs
                return session.budget.meter.measure(call)
            except torch.OutOfMemoryError:
                need, frees = (step.footprint.need, step.footprint.frees) if step else (0, 0)
                partly_done = frees or (traits.writes and traits.name.startswith("_foreach"))
                if partly_done or not self._guarded(session.keeper.relieve, need):
                    raise
                if step and step.draw:
                    step.draw.rewind()

    def _notice_gpu(self, args: Sequence[Any]) -> None:
        """Cap the allocator from the first operator on the GPU: validation often comes before training."""
        for tensor in tensors_in(args):
            if tensor.is_cuda and self.session is None:
                self._open(tensor.device)

    def _open(self, device: torch.device) -> Session:
        if self.session:
            self.session.budget.meter.relent()
            self.session.keeper.give_all_back()
        meter = self._meter_for(device)
        self.session = Session(device, Budget(self._size, meter, self._listener))
        return self.session

    def _save(self, handle: Saved, tensor: Tensor) -> None:
        session, device = self.session, tensor.device
        if tensor.is_meta:
            return
        # The budget is for the device that trains: a GPU, if ever there is one.
        if session is None or (
            device != session.device and (not self._trained or session.device.type == "cpu")
        ):
            session, self._trained = self._open(device), False
        if not self._trained:
            self._trained = True
            self._listener.watching(session.budget.meter)
        if device.type == "cuda" and torch.cuda.current_stream(device).cuda_stream:
            raise Unsupported("it trains on a CUDA stream of its own")
        if not in_backward():
            session.catch_up()
        handle.on_release = lambda block, position: self._release(session, block, position)
        session.keeper.save(handle)

    def _release(self, session: Session, block: Block | None, position: int) -> None:
        """Called from `__del__`: in any thread, and perhaps in the middle of our own bookkeeping."""
        self._released.append((session, block, position))
        if self.active and self._lock.acquire(blocking=False):
            self._holder = threading.get_ident()
            try:
                self._drain()
            finally:
                self._holder = None
                self._lock.release()

    def _drain(self) -> None:
        while self._released:
            session, block, position = self._released.popleft()
            if block:
                session.keeper.unsave(block, position)
            session.keeper.count -= 1
            if not session.keeper.count:
                session.graph_gone()

    def _stop_if_refused(self) -> None:
        if self.session and self.session.budget.refusal:
            raise SystemExit(REFUSED)

    def _guarded(self, action: Callable[..., T], *args: Any) -> T | None:
        if not self.active or self._holder == threading.get_ident():  # a signal handler has interrupted us
            return None
        try:
            return self._locked(action, *args)
        except Exception as error:
            if raised_by_job(error):
                raise
            self.step_aside(
                str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
            )
            return None

    def _locked(self, action: Callable[..., T], *args: Any) -> T:
        """Run our own code, unseen by the job's modes and by autocast."""
        with (
            self._lock,
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
        ):
            self._holder = threading.get_ident()
            try:
                self._drain()
                return action(*args)
            finally:
                self._holder = None

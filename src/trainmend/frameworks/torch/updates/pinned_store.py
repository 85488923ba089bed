"""State of a job on a GPU: it is kept in pinned host memory, and copied while other pieces are updated."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trainmend.frameworks.torch.updates.pieces import is_array
from trainmend.frameworks.torch.updates.stock import State
from trainmend.frameworks.torch.updates.store import Store
from trainmend.memory.host import free_memory
from trainmend.sizes import GIB

_SPARE = 2 * GIB  # of the host's memory, left for loader workers and checkpoints


class PinnedStore(Store):
    """Every buffer on the device is allocated and freed on the job's stream, which first waits for its copy.

    With `record_stream` instead, buffers would be reused at no fixed time, and the peak would have no bound.
    """

    away = True
    in_transit = 3  # one piece arriving, one being updated and one leaving

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._leaving: tuple[torch.cuda.Event, list[Tensor]] | None = None

    @functools.cached_property
    def _inbound(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    @functools.cached_property
    def _outbound(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def has_room(self, sizes: Sequence[int]) -> bool:
        blocks = [1 << (size - 1).bit_length() for size in sizes]  # PyTorch pins in powers of two
        try:
            return sum(blocks) + _SPARE <= free_memory()
        except OSError:  # not Linux
            return False

    def holds(self, tensor: Tensor) -> bool:
        return tensor.is_cpu

    def fetch(self, homes: list[Tensor]) -> Callable[[], list[Tensor]]:
        values = [torch.empty_like(home, device=self.device) if home.is_cpu else home for home in homes]
        done = self._copy(self._inbound, list(zip(values, homes, strict=True)))

        def arrived() -> list[Tensor]:
            torch.cuda.current_stream(self.device).wait_event(done)
            return values

        return arrived

    def put(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        done = self._copy(self._outbound, pairs)
        if self._leaving:
            torch.cuda.current_stream(self.device).wait_event(self._leaving[0])
        self._leaving = done, [value for _, value in pairs]

    def settle(self) -> None:
        self._inbound.synchronize()
        self._outbound.synchronize()
        self._leaving = None

    def bring_back(self, state: State) -> None:
        for value in state.values():
            if is_array(value) and value.is_cpu:
                value.data = value.to(self.device)

    def _allocate(self, like: Tensor) -> Tensor:
        if not self.has_room([like.nbytes]):
            raise OSError("the host has too little free memory")
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu", pin_memory=True)

    def _copy(self, stream: torch.cuda.Stream, pairs: list[tuple[Tensor, Tensor]]) -> torch.cuda.Event:
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(stream):
            for target, source in pairs:
                if target is not source:
                    target.copy_(source, non_blocking=True)
        done = torch.cuda.Event()
        done.record(stream)
        return done

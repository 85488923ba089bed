"""The memory of a job on a GPU: all that the process takes there, its CUDA context included."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch

from trainmend.memory.meter import CONTEXT_GROWTH, usable_on_gpu
from trainmend.sizes import GIB

T = TypeVar("T")
_LARGEST_CONTEXT = GIB + GIB // 4
_REMAPPED_PER_SECOND = 100 * GIB  # an estimate: 0.2 ms to unmap and map each page


def _taken_by_this_process(device: torch.device) -> int | None:
    """What nvidia-smi shows for us. In many containers it shows nothing, or the host's process ids."""
    with contextlib.suppress(Exception):  # no NVML, or one that does not know this card
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
            if process.pid == os.getpid() and process.usedGpuMemory:
                return int(process.usedGpuMemory)
    return None


def context_size(device: torch.device) -> int:
    """What the process takes on the card outside PyTorch's allocator."""
    reserved = torch.cuda.memory_reserved(device)
    if (taken := _taken_by_this_process(device)) and taken > reserved:
        return taken - reserved
    free, total = torch.cuda.mem_get_info(device)
    return max(0, min(total - free - reserved, _LARGEST_CONTEXT))  # more than that is a neighbour's


def peak_on_cuda() -> int | None:
    """The peak of a job that ran without a budget, on the card where it is highest."""
    if not torch.cuda.is_initialized():
        return None
    peak, index = max((torch.cuda.max_memory_reserved(i), i) for i in range(torch.cuda.device_count()))
    return peak + context_size(torch.device("cuda", index)) if peak else None


def _use_expandable_segments() -> None:
    """Dropped tensors leave holes all over the allocator's segments. These can be unmapped page by page."""
    theirs = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
    if sys.platform == "linux" and not theirs:
        configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)  # since PyTorch 2.10
        (configure or torch.cuda.memory._set_allocator_settings)("expandable_segments:True")


def _memory_fraction(device: torch.device) -> float:
    read = getattr(torch.cuda, "get_per_process_memory_fraction", None)  # since PyTorch 2.6
    return float(read(device)) if read else 1.0


class CudaMeter:
    name: Literal["cpu", "cuda"] = "cuda"

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._total: int = torch.cuda.mem_get_info(device)[1]
        self._their_fraction = _memory_fraction(device)
        self._budget: int | None = None
        self._fraction = self._their_fraction
        self._outside = self._context = self._peak = self._peak_counted = 0
        self._expandable = False
        self._released: tuple[int, int] = 0, 0  # retries, and bytes given back to the driver
        self._calibrate()

    def used(self) -> int:
        return int(self._stats()["allocated_bytes"]["all"]["current"]) + self._context

    def peak(self) -> int:
        # The job may reset PyTorch's own figure, and an old one goes with the smaller context of its time.
        reserved = self._stats()["reserved_bytes"]["all"]
        latest = reserved["current" if reserved["peak"] == self._peak_counted else "peak"]
        self._peak, self._peak_counted = max(self._peak, latest + self._context), reserved["peak"]
        return self._peak

    def capacity(self) -> int:
        self._follow_context()
        pool = torch.cuda.mem_get_info(self._device)[0] + torch.cuda.memory_reserved(self._device)
        return int(min(pool, _memory_fraction(self._device) * self._total)) + self._context

    def usable(self, budget: int) -> int:
        return usable_on_gpu(budget)

    def reclaim(self) -> bool:
        return False  # the allocator gives its cache back by itself, on reaching the cap

    def remapping(self) -> float:
        stats, (retries, freed) = self._stats(), self._released
        self._released = stats["num_alloc_retries"], stats["reserved_bytes"]["all"]["freed"]
        # Without a retry, it is the job that has emptied the cache.
        return (self._released[1] - freed) / _REMAPPED_PER_SECOND if self._released[0] > retries else 0.0

    def measure(self, call: Callable[[], T]) -> tuple[T, int]:
        freed = self._stats()["allocated_bytes"]["all"]["freed"]
        result = call()
        self._follow_context()
        # Each is an upper bound. Resetting the allocator's peak would be exact, but the job may read it.
        after = self._stats()["allocated_bytes"]["all"]
        return result, min(after["freed"] - freed, after["peak"] - after["current"])

    def clock(self) -> float:
        torch.cuda.current_stream(self._device).synchronize()
        return time.perf_counter()

    def economise(self, tight: bool) -> None:
        if tight and not self._expandable:
            self._expandable = True
            _use_expandable_segments()

    def enforce(self, budget: int) -> None:
        self._budget = budget
        self._follow_context()

    def relent(self) -> bool:
        capped, self._budget = self._fraction < self._their_fraction, None
        self._cap()
        return capped

    def _stats(self) -> Any:
        return torch._C._cuda_memoryStats(self._device.index)

    def _outside_allocators(self) -> int:
        free, total = torch.cuda.mem_get_info(self._device)
        return int(total - free - self._stats()["reserved_bytes"]["all"]["current"])

    def _calibrate(self) -> None:
        self._outside = self._outside_allocators()
        self._context = context_size(self._device)

    def _follow_context(self) -> None:
        if self._outside_allocators() != self._outside:  # cheap, unlike asking NVML whose it is
            self.peak()
            self._calibrate()
        self._cap()

    def _cap(self) -> None:
        fraction = self._their_fraction
        if self._budget is not None:
            fraction = min(fraction, max(0, self._budget - self._context - CONTEXT_GROWTH) / self._total)
        if fraction != self._fraction:
            self._fraction = fraction
            torch.cuda.set_per_process_memory_fraction(fraction, self._device)
            # A cap only stops the allocator from growing, and the context needs its room back.
            if self._stats()["reserved_bytes"]["all"]["current"] > fraction * self._total:
                torch.cuda.empty_cache()

"""How much memory a job's process takes, as the kernel or the driver sees it."""

import contextlib
import os
import re
import threading
from pathlib import Path

import psutil
import pynvml


class Host:
    on_gpu = False

    def room(self, plain_peak):
        """What others may take beside a paused plain run, which will grow back to its peak."""
        return psutil.virtual_memory().available - plain_peak

    def gauge(self):
        return ResidentGauge()


class ResidentGauge:
    """The kernel's high-water mark of resident size."""

    pid = None
    tells_apart = True

    def follow(self, pid):
        self.pid = pid

    def turn(self):
        return contextlib.nullcontext()

    def peak(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    def reset(self):
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")


class Card:
    on_gpu = True

    def __init__(self, handle):
        self._handle = handle

    def room(self, plain_peak):
        """A paused process keeps all that its allocator has reserved, so the plain run will not grow."""
        return pynvml.nvmlDeviceGetMemoryInfo(self._handle).free

    def gauge(self):
        return CardGauge(self._handle)


class CardGauge:
    """The process's memory on the card, sampled every 2 ms while it has its turn.

    A container can hide which process holds what. Only one runs at a time, so then all that the card
    gains or loses during a turn is put down to that process, and the card must be otherwise idle.
    """

    pid = None
    tells_apart = False  # whether the driver says what this one process holds

    def __init__(self, handle):
        self._handle = handle
        self._held = self._peak = 0

    def follow(self, pid):
        self.pid = pid
        if listed := self._listed():
            self.tells_apart, self._held, self._peak = True, listed, listed

    @contextlib.contextmanager
    def turn(self):
        others, over = self._on_card() - self._held, threading.Event()
        sampler = threading.Thread(target=self._watch, args=(others, over))
        sampler.start()
        try:
            yield
        finally:
            over.set()
            sampler.join()
        self._sample(others)

    def peak(self):
        return self._peak

    def reset(self):
        self._peak = self._held

    def _watch(self, others, over):
        while not over.wait(0.002):
            self._sample(others)

    def _sample(self, others):
        self._held = self._listed() or self._on_card() - others
        self._peak = max(self._peak, self._held)

    def _listed(self):
        with contextlib.suppress(pynvml.NVMLError):
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
            sizes = [process.usedGpuMemory for process in processes if process.pid == self.pid]
            if len(sizes) == 1:  # some sandboxes list every process under one number
                return sizes[0]
        return None

    def _on_card(self):
        return pynvml.nvmlDeviceGetMemoryInfo(self._handle).used


def find_device():
    """The card that PyTorch will call `cuda`, given CUDA_DEVICE_ORDER=PCI_BUS_ID, or else the host."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    try:
        pynvml.nvmlInit()
        if first.isdigit():
            return Card(pynvml.nvmlDeviceGetHandleByIndex(int(first)))
        return Card(pynvml.nvmlDeviceGetHandleByUUID(first))
    except pynvml.NVMLError:
        return Host()

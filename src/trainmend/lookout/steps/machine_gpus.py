"""Asks the machine, not a framework, which GPUs it has. None of this makes a CUDA context."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

_SECONDS = 10
_DRIVER = Path("/proc/driver/nvidia/gpus")


def gpu_names() -> list[str]:
    """Whatever CUDA_VISIBLE_DEVICES says; but not those that a container or a scheduler withholds."""
    return _from_nvidia_smi() or _from_nvml() or _from_the_kernel()


def newest_cuda() -> tuple[int, int] | None:
    """The newest version that the driver runs, or None if its library does not load."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        _library("libcuda.so.1", "nvcuda.dll").cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _library(name: str, on_windows: str) -> ctypes.CDLL:
    return ctypes.CDLL(on_windows if sys.platform == "win32" else name)


def _from_nvidia_smi() -> list[str]:
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return []
    return [name.strip() for name in re.findall(r"^GPU \d+: ([^(\n]+)", listing, re.MULTILINE)]


def _from_nvml() -> list[str]:
    names = []
    with contextlib.suppress(OSError, AttributeError):
        nvml = _library("libnvidia-ml.so.1", "nvml.dll")
        if nvml.nvmlInit_v2():
            return []
        try:
            count, handle, name = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            for index in range(count.value):
                is_ours = not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
                if is_ours and not nvml.nvmlDeviceGetName(handle, name, len(name)):
                    names.append(name.value.decode(errors="replace"))
        finally:
            nvml.nvmlShutdown()
    return names


def _from_the_kernel() -> list[str]:
    """It lists the host's cards even in a container that was given none, so each must be within reach."""
    names = []
    with contextlib.suppress(OSError):
        for file in sorted(_DRIVER.glob("*/information")):
            facts = dict(re.findall(r"^([^:\n]+):\s*(.*)$", file.read_text(errors="replace"), re.MULTILINE))
            if os.access(f"/dev/nvidia{facts.get('Device Minor')}", os.R_OK | os.W_OK):
                names.append(facts.get("Model", "GPU"))
    return names

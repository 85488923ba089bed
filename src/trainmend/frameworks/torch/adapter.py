"""What `run` calls once the job has imported PyTorch."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from trainmend.frameworks.torch.cuda import CudaMeter
from trainmend.frameworks.torch.engine import Engine, Unsupported
from trainmend.frameworks.torch.hooks import installed
from trainmend.memory import resident
from trainmend.memory.budget import Listener
from trainmend.memory.meter import Meter


def within_budget(
    budget: int, libraries: Callable[[], int], listener: Listener
) -> AbstractContextManager[None]:
    """While the context is open, this thread's training stays within `budget` bytes.

    `libraries` gives the resident bytes of the interpreter and its libraries, which are not counted.
    """

    def meter_for(device: torch.device) -> Meter:
        if device.type == "cuda":
            return CudaMeter(device)
        if device.type != "cpu" or not resident.supported():
            raise Unsupported(f"memory cannot be measured on this system's {device.type} device")
        resident.stop_hoarding()
        return resident.ResidentMeter(libraries)

    if resident.supported() and torch.version.cuda is None:
        resident.stop_hoarding()  # the sooner, the fewer holes; but a GPU job's loaders are faster without
    engine = Engine(budget, meter_for, listener)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=engine.start_over)
    return installed(engine)

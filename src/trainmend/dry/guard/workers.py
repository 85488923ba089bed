"""The script's own worker processes: forked, so that they keep the guard, and gone when the dry run is."""

import _thread
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from trainmend.dry.guard.patching import Libraries

_POLL_SECONDS = 0.2


def install(libraries: Libraries) -> None:
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"  # it starts fresh Pythons by its own means
    if sys.platform == "linux":  # macOS's own libraries do not survive a fork
        for package in ("multiprocessing", "multiprocess"):
            libraries.on_import(f"{package}.context", _always_fork)


def _always_fork(context: ModuleType) -> None:
    """Scripts choose `spawn` for CUDA's sake, and there is no CUDA here."""

    def start(process: Any) -> Any:
        run: Callable[[], None] = process.run

        def run_in_one_thread() -> None:
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # OpenMP would wait for the parent's threads
            run()

        process.run = run_in_one_thread
        return context.ForkProcess._Popen(process)

    for kind in (context.SpawnProcess, context.ForkServerProcess):
        kind._Popen = staticmethod(start)


def end_with(parent: int) -> None:
    """The dry run's process is killed, with no chance to close its pools."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(0)

    _thread.start_new_thread(watch, ())  # one that `threading` knew of would show in the script

"""Our presence inside one of the job's Python processes. It imports nothing heavy until the job does."""

import atexit
import contextlib
import faulthandler
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainmend.memory import resident
from trainmend.run import notices, tail
from trainmend.run.imports import ImportWatcher
from trainmend.run.narrator import Narrator
from trainmend.run.options import too_old
from trainmend.run.records import REFUSED, Orders, Record

if TYPE_CHECKING:
    from trainmend.facts import Framework
    from trainmend.memory.meter import Meter
    from trainmend.memory.scheduler import Tally
    from trainmend.memory.verdict import Refusal

_OTHER_FRAMEWORKS: "tuple[Framework, ...]" = ("paddle", "mindspore", "tensorflow", "jax")


class Guest(Narrator):
    """Also leaves a record for the supervisor."""

    def __init__(self, orders: Orders) -> None:
        super().__init__(lambda text: notices.say(text, orders.language), orders.fast)
        self._orders = orders
        self._record = Record()
        self._meter: Meter | None = None
        others: dict[str, Callable[[], None]] = {
            name: functools.partial(self._note_framework, name) for name in _OTHER_FRAMEWORKS
        }
        self.imports = ImportWatcher({**others, "torch": self._meet_torch})

    def leave(self) -> None:
        with contextlib.suppress(Exception):  # the job's exit status is not ours to change
            if adapter := sys.modules.get("trainmend.frameworks.torch.adapter"):
                adapter.resign(exiting=True)
        with contextlib.suppress(Exception):
            self._record.peak = self._peak()
        self._record.write(self._orders.folder)

    def watching(self, meter: "Meter") -> None:
        self._meter = meter
        self._record.device = meter.name
        self._record.write(self._orders.folder)

    def passed(self, tally: "Tally", budget: int) -> None:
        super().passed(tally, budget)
        # Forked workers skip `atexit`, and a killed job skips everything; so the record is kept fresh.
        if self.passes & (self.passes - 1) == 0:
            self._record.peak = self._peak()
            self._record.write(self._orders.folder)

    def exceeded(self, level: int, budget: int, judged: bool) -> None:
        super().exceeded(level, budget, judged)
        if not judged and level > (self._record.needs_at_least or 0):
            self._record.needs_at_least = level
            self._record.write(self._orders.folder)

    def judged(self, refusal: "Refusal | None") -> None:
        self._record.needs_at_least = None
        if refusal:
            self._record.smallest, self._record.state = refusal.smallest, refusal.state
        self._record.peak = self._peak()
        self._record.write(self._orders.folder)

    def stepped_aside(self, reason: str) -> None:
        super().stepped_aside(reason)
        self._record.declined, self._record.needs_at_least = True, None
        self._record.write(self._orders.folder)

    def _note_framework(self, name: "Framework") -> None:
        if self._record.framework != "pytorch":  # PyTorch jobs import TensorFlow for its event files
            self._record.framework = name
            self._record.write(self._orders.folder)

    def _meet_torch(self) -> None:
        self._note_framework("pytorch")
        orders = self._orders
        try:
            if reason := too_old(sys.modules["torch"].__version__):
                self.stepped_aside(reason)
                return
            from trainmend.frameworks.torch.adapter import take_charge
            from trainmend.frameworks.torch.terms import Terms

            terms = Terms(orders.budget, lambda _: SystemExit(REFUSED), orders.offload, orders.fast)
            take_charge(terms, self.imports.libraries, self)
        except Exception as error:
            self.stepped_aside(f"{type(error).__name__}: {error}")

    def _peak(self) -> int | None:
        if self._meter:
            return self._meter.peak()
        if self._record.framework == "pytorch" and sys.modules["torch"].cuda.is_initialized():
            from trainmend.frameworks.torch.cuda import peak_on_cuda

            if peak := peak_on_cuda():
                self._record.on_gpu = True
                return peak
        return resident.ResidentMeter(self.imports.libraries).peak() if resident.supported() else None


def _copy_stderr(path: Path) -> None:
    """Keep what Python code writes to a terminal, without coming between the two."""
    stream: Any = sys.stderr
    write = stream.write

    def write_and_copy(text: str) -> int:
        written: int = write(text)
        tail.append(path, text.encode(errors="backslashreplace"))
        return written

    stream.write = write_and_copy


def start() -> None:
    orders = Orders.received()
    guest = Guest(orders)
    sys.meta_path.insert(0, guest.imports)
    atexit.register(guest.leave)  # the first to be registered, so the last to run
    if orders.copy_stderr and sys.stderr:
        _copy_stderr(Path(orders.folder, tail.STDERR_LOG))
    if not faulthandler.is_enabled():
        with contextlib.suppress(OSError):
            faulthandler.enable(
                os.open(Path(orders.folder, tail.CRASH_LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            )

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

from trainmend.language import Text
from trainmend.memory import resident
from trainmend.run import notices, tail
from trainmend.run.imports import ImportWatcher
from trainmend.run.records import Orders, Record
from trainmend.sizes import format_size

if TYPE_CHECKING:
    from trainmend.facts import Framework
    from trainmend.memory.meter import Meter
    from trainmend.memory.scheduler import Tally
    from trainmend.memory.verdict import Refusal

_OTHER_FRAMEWORKS: "tuple[Framework, ...]" = ("paddle", "mindspore", "tensorflow", "jax")
_OLDEST_TORCH = (2, 9)
_STEADY_PASS = 2  # the first pass drops more than later ones, for want of measurements


class Guest:
    """Hears the engine, tells the user, and leaves a record for the supervisor."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._record = Record()
        self._meter: Meter | None = None
        self._passes = 0
        self._said: set[Text] = set()
        self._engine = contextlib.ExitStack()
        others: dict[str, Callable[[], None]] = {
            name: functools.partial(self._note_framework, name) for name in _OTHER_FRAMEWORKS
        }
        self.imports = ImportWatcher({**others, "torch": self._meet_torch})

    def leave(self) -> None:
        with contextlib.suppress(Exception):  # the job's exit status is not ours to change
            self._engine.close()
        with contextlib.suppress(Exception):
            self._record.peak = self._peak()
        self._record.write(self._orders.folder)

    def watching(self, meter: "Meter") -> None:
        self._meter = meter
        self._record.device = meter.name
        self._record.write(self._orders.folder)

    def passed(self, tally: "Tally", effort: float) -> None:
        self._passes += 1
        if self._passes >= _STEADY_PASS and tally.dropped and os.environ.get("RANK", "0") == "0":
            sizes = {"dropped": format_size(tally.dropped), "saved": format_size(tally.saved)}
            self._say_once(notices.RECOMPUTING, effort=f"{effort:.0%}", **sizes)
        # Forked workers skip `atexit`, and a killed job skips everything; so the record is kept fresh.
        if self._passes & (self._passes - 1) == 0:
            self._record.peak = self._peak()
            self._record.write(self._orders.folder)

    def exceeded(self, level: int, judged: bool) -> None:
        if judged:
            self._say_once(notices.EXCEEDED, level=format_size(level))
        elif level > (self._record.needs_at_least or 0):
            self._record.needs_at_least = level
            self._record.write(self._orders.folder)

    def judged(self, refusal: "Refusal | None") -> None:
        self._record.needs_at_least = None
        if refusal:
            self._record.smallest, self._record.state = refusal.smallest, refusal.state
        self._record.peak = self._peak()
        self._record.write(self._orders.folder)

    def stepped_aside(self, reason: str) -> None:
        self._say_once(notices.STEPPED_ASIDE, reason=reason)
        self._record.declined, self._record.needs_at_least = True, None
        self._record.write(self._orders.folder)

    def _note_framework(self, name: "Framework") -> None:
        if self._record.framework != "pytorch":  # PyTorch jobs import TensorFlow for its event files
            self._record.framework = name
            self._record.write(self._orders.folder)

    def _meet_torch(self) -> None:
        self._note_framework("pytorch")
        if self._orders.budget is None:
            return
        try:
            version = sys.modules["torch"].__version__
            if version < _OLDEST_TORCH:
                self.stepped_aside(f"PyTorch {version} is older than {'.'.join(map(str, _OLDEST_TORCH))}")
                return
            from trainmend.frameworks.torch.adapter import within_budget

            self._engine.enter_context(within_budget(self._orders.budget, self.imports.libraries, self))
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

    def _say_once(self, notice: Text, **values: object) -> None:
        if notice not in self._said:
            self._said.add(notice)
            notices.say(
                notice.fill(budget=format_size(self._orders.budget or 0), **values), self._orders.language
            )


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

"""Starts the process of a dry run, asks it for recordings, and leaves nothing behind."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from trainmend.cards import Card
from trainmend.dry import failures
from trainmend.dry.orders import Job, Order, Report, Unable
from trainmend.memory.recording import Recording, Variant

_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTORCH_JIT": "0",  # TorchScript is beyond the renaming of devices
    "TORCHDYNAMO_DISABLE": "1",
    "USE_HUB_KERNELS": "0",  # transformers would fetch CUDA kernels
    "MPLBACKEND": "Agg",  # or `show` would wait for a person
}
_START = "import sys; sys.path[0] = {!r}; from trainmend.dry.guest import main; main()"
_OUTPUT_KEPT = 4096


class DryRuns:
    """A context manager. Runs after the first reuse its process, in which the libraries are loaded."""

    def __init__(self, job: Job, card: Card) -> None:
        self.job = job
        self._card = card
        self._scratch = tempfile.TemporaryDirectory(prefix="trainmend-", ignore_cleanup_errors=True)
        self._output = Path(self._scratch.name, "output")
        self._process: subprocess.Popen[bytes] | None = None
        self._patience: float | None = None
        self._steps = 0

    def __enter__(self) -> "DryRuns":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_process()
        self._scratch.cleanup()

    def first(self) -> Recording:
        """Raises `TrainmendError` if there is nothing to answer from."""
        start, self._patience = time.monotonic(), None
        report = self._ask(Variant())
        self._patience = 20 + 3 * (time.monotonic() - start)
        recording = failures.usable(report, self._printed(), self.job)
        self._steps = recording.coverage.steps
        return recording

    def again(self, variant: Variant) -> Recording | None:
        for _ in range(2):  # a library's global state may not allow a second run in one process
            reused = self._process is not None
            report = self._ask(variant)
            if isinstance(report, Report) and report.recording.coverage.steps >= min(2, self._steps):
                return report.recording
            self._end_process()
            if not reused:
                break
        return None

    def _ask(self, variant: Variant) -> Report | Unable | int:
        """An exit status if the process died."""
        process = self._process = self._process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        timer = threading.Timer(self._patience or threading.TIMEOUT_MAX, process.kill)
        timer.start()
        try:
            with contextlib.suppress(BrokenPipeError):  # its last word is still there to read
                pickle.dump(Order(self.job, self._card, variant), process.stdin)
                process.stdin.flush()
            report: Report | Unable = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return process.wait()
        finally:
            timer.cancel()
        return report

    def _start(self) -> "subprocess.Popen[bytes]":
        overlay = tempfile.mkdtemp(dir=self._scratch.name)
        start = _START.format(str(Path(__file__).parents[2]))
        with self._output.open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-c", start, overlay],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env={**os.environ, **_ENVIRONMENT},
            )

    def _end_process(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError), process:  # closes the pipes, and waits
                pass

    def _printed(self) -> str:
        with self._output.open("rb") as output:
            output.seek(max(0, self._output.stat().st_size - _OUTPUT_KEPT))
            return output.read().decode(errors="replace")


def record(words: Sequence[str], card: Card, ranks: int | None = None) -> Recording:
    with DryRuns(Job(tuple(words), ranks=ranks), card) as runs:
        return runs.first()

"""Starts the job with a guest in each of its Python processes, and waits for it."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trainmend.errors import TrainmendError
from trainmend.language import Text
from trainmend.memory.cgroups import oom_kills
from trainmend.run import tail
from trainmend.run.capture import Capture
from trainmend.run.records import ORDERS, Orders, Record, read_records
from trainmend.run.signals import Forwarder

_STARTUP = Path(__file__).with_name("startup")
_CANNOT_START = Text("cannot start {program}: {reason}", "无法启动 {program}：{reason}")


@dataclass
class Ending:
    """All that is known of a job once it is over."""

    status: int  # negative for a signal
    stderr: str
    crashes: str  # Python's stacks at a fatal signal
    records: list[Record]
    oom_killed: bool
    refused: bool  # the budget could not be met

    def main_record(self) -> Record:
        """That of the training process which took the most, rather than a launcher's or a loader's."""
        return max(
            self.records,
            key=lambda record: (bool(record.device), record.on_gpu, bool(record.framework), record.peak or 0),
            default=Record(),
        )


def supervise(command: Sequence[str], orders: Orders) -> Ending:
    with tempfile.TemporaryDirectory(prefix="trainmend-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        capture = Capture(folder)
        environment = _environment(replace(orders, folder=name, copy_stderr=capture.needs_guests))
        kills = oom_kills()
        signals = Forwarder()
        try:
            job = subprocess.Popen(
                command, env=environment, stdout=capture.stdout, stderr=capture.stderr, close_fds=False
            )
        except OSError as error:
            raise TrainmendError(_CANNOT_START.fill(program=command[0], reason=error.strerror)) from error
        finally:
            capture.job_started()
        status = signals.wait(job)
        capture.drain()
        records = read_records(folder)
        return Ending(
            status=status,
            stderr=capture.text().decode(errors="replace") if status else "",
            crashes=tail.read(folder / tail.CRASH_LOG).decode(errors="replace"),
            records=records,
            oom_killed=oom_kills() > kills,
            refused=any(record.smallest for record in records),
        )


def _environment(orders: Orders) -> dict[str, str]:
    environment = dict(os.environ)
    environment[ORDERS] = orders.encoded()
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    if orders.budget is not None:
        # PyTorch on Arm allocates with mimalloc, which would keep freed pages resident for a while.
        environment.setdefault("MIMALLOC_PURGE_DELAY", "0")
        # Each tensor gets a fresh mapping. With huge pages, faulting it in costs a fraction of the time.
        environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    return environment

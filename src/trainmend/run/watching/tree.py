"""The job's processes on this machine, as the system shows them."""

import contextlib
import os
import time
from collections.abc import Container
from pathlib import Path

import psutil

from trainmend.run.inside.dumps import REQUEST
from trainmend.run.records import ORDERS, Record, Stack
from trainmend.run.stored import dumps

_BUSY = 0.05  # of a core
_GRACE = 5  # seconds between SIGTERM and SIGKILL
_CLOCKS_DIFFER = 2  # seconds: the time at which a process began is reckoned from the boot


class Tree:
    def __init__(self, job: int, orders: str) -> None:
        self._job, self._orders = job, orders
        self._known: dict[str, psutil.Process | None] = {}
        self._spent: dict[int, tuple[float, float]] = {}

    def find(self, record: Record) -> psutil.Process | None:
        """None once it is gone."""
        with contextlib.suppress(psutil.Error):
            if record.name not in self._known:
                self._known[record.name] = None
                if (found := psutil.Process(record.pid)).create_time() < record.started + _CLOCKS_DIFFER:
                    self._known[record.name] = found
            if (process := self._known[record.name]) and _is_alive(process):
                return process
        return None

    def is_computing(self, process: psutil.Process) -> bool:
        """Since the last time that this was asked. One that is new is taken to be."""
        now = time.monotonic()
        try:
            spent = sum(process.cpu_times()[:2])
        except psutil.Error:
            return False
        then, before = self._spent.get(process.pid, (now - 1, -1.0))
        self._spent[process.pid] = now, spent
        return spent - before > _BUSY * (now - then)

    def has_unwatched_python(self) -> bool:
        """Such as `python -I`, or one that is too old for us. It may be the one that trains."""
        for process in filter(_is_alive, self._descendants()):
            with contextlib.suppress(psutil.Error):
                is_python = Path(process.exe()).name.startswith(("python", "pypy"))
                if REQUEST and is_python and not _has_request(process.pid, process.pid, "SigCgt:"):
                    return True
        return False

    def helpers_busy(self, accounted_for: Container[int]) -> bool:
        helpers = [each for each in self._descendants() if _own_number(each.pid) not in accounted_for]
        return any([self.is_computing(helper) for helper in helpers])  # noqa: C419  (each must be asked)

    def is_mute(self, record: Record) -> bool:
        """It runs, but cannot write its record: see `inside/pulse.py`."""
        return _has_request(record.pid, record.our_thread, "SigBlk:")

    def ask_for_stacks(self, record: Record, path: Path) -> tuple[Stack, ...]:
        """The signal goes to our own thread in that process, so it interrupts no call of the job's."""
        with contextlib.suppress(OSError):
            if REQUEST and _has_request(record.pid, record.pid, "SigCgt:"):
                start = path.stat().st_size
                is_there = Path(f"/proc/{record.pid}/task/{record.our_thread}").exists()
                os.kill(record.our_thread if is_there else record.pid, REQUEST)
                time.sleep(0.2)
                return dumps.threads_in(dumps.read(path, start))
        return ()

    def stop(self) -> None:
        """End them all, with those that have left the tree. A launcher may start more while it is ended."""
        processes = self._all()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
                process.resume()
        deadline = time.monotonic() + _GRACE
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
        deadline += _GRACE
        while (left := {*filter(_is_alive, processes), *self._all()}) and time.monotonic() < deadline:
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)

    def _descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if (job := psutil.Process(self._job)).ppid() == os.getpid():
                return [job, *job.children(recursive=True)]
        return []

    def _all(self) -> list[psutil.Process]:
        """Our orders name a folder that is this run's alone, so only its processes carry them."""
        found = {*self._descendants(), *filter(None, self._known.values())}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(ORDERS) == self._orders:
                    found.add(process)
        return list(filter(_is_alive, found))


def is_suspended(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def _has_request(pid: int, thread: int, mask: str) -> bool:
    signals = _status(pid, thread, mask)
    return bool(REQUEST and signals and int(signals, 16) >> (REQUEST - 1) & 1)


def _own_number(pid: int) -> int:
    """In a container, a process knows itself by another."""
    return int(_status(pid, pid, "NSpid:") or pid)


def _status(pid: int, thread: int, field: str) -> str:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/task/{thread}/status").read_text(errors="replace").splitlines():
            if line.startswith(field):
                return line.split()[-1]
    return ""


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False

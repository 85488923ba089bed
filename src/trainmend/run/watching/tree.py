"""The job's processes on this machine, as the system shows them."""

import contextlib
import os
import time
from collections.abc import Container
from pathlib import Path

import psutil

from trainmend.run.inside.dumps import REQUEST
from trainmend.run.records import ORDERS, Record, Stack, this_machine
from trainmend.run.stored import dumps

_BUSY = 0.05  # of a core
_GRACE = 5  # seconds between SIGTERM and SIGKILL
_CLOCKS_DIFFER = 2  # seconds: the time at which a process began is reckoned from the boot


class Tree:
    def __init__(self, job: int, orders: str) -> None:
        self._job, self._orders = job, orders
        self._machine = this_machine()
        self._known: dict[str, psutil.Process | None] = {}
        self._spent: dict[int, tuple[float, float]] = {}

    def can_see(self, record: Record) -> bool:
        """It is on this machine, perhaps in a container that the job started."""
        return record.machine == self._machine or bool(self.find(record) or self._known[record.name])

    def find(self, record: Record) -> psutil.Process | None:
        """None once it is gone."""
        with contextlib.suppress(psutil.Error):
            if record.name not in self._known:
                self._known[record.name] = None
                if record.machine != self._machine:
                    self._known[record.name] = self._in_a_container(record)
                elif (found := psutil.Process(record.pid)).create_time() < record.started + _CLOCKS_DIFFER:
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
        process = self.find(record)
        return bool(process and _has_request(process.pid, _our_thread(process, record), "SigBlk:"))

    def ask_for_stacks(self, record: Record, path: Path) -> tuple[Stack, ...]:
        """The signal goes to our own thread in that process, so it interrupts no call of the job's."""
        with contextlib.suppress(OSError):
            process = self.find(record)
            if REQUEST and process and _has_request(process.pid, process.pid, "SigCgt:"):
                start = path.stat().st_size
                os.kill(_our_thread(process, record) or process.pid, REQUEST)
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

    def _in_a_container(self, record: Record) -> psutil.Process | None:
        """Numbers repeat from one container to the next, but each process keeps files of its own open."""
        for process in (each for each in self._descendants() if _own_number(each.pid) == record.pid):
            with contextlib.suppress(psutil.Error):
                if any(Path(file.path).stem == record.name for file in process.open_files()):
                    return process
        return None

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


def _our_thread(process: psutil.Process, record: Record) -> int:
    """By the number that it has out here. 0 if it is not there."""
    with contextlib.suppress(psutil.Error):
        return next((each.id for each in process.threads() if _own_number(each.id) == record.our_thread), 0)
    return 0


def _own_number(task: int) -> int:
    """In a container, a process or a thread knows itself by another."""
    return int(_status(task, task, "NSpid:") or task)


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

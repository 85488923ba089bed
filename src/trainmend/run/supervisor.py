"""Starts the job with a guest in each of its Python processes, and waits for it."""

import contextlib
import json
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainmend.errors import TrainmendError
from trainmend.language import Text
from trainmend.run import tail
from trainmend.run.capture import Capture
from trainmend.run.node import Sighting
from trainmend.run.records import ORDERS, Orders
from trainmend.run.signals import STOPPING, Forwarder, deaf
from trainmend.run.station import Station

if TYPE_CHECKING:
    from trainmend.run.announcer import Announcer
    from trainmend.run.stored.folder import Part
    from trainmend.run.watching.watcher import Watcher

HUNG = 124  # the exit status, as timeout(1) has it
_STARTUP = Path(__file__).with_name("startup")
_HEAD_START = 1  # seconds in which the job has the machine to itself
_LAST_LOOK = 30  # seconds; the folder may be on a file system that hangs
_TO_OBEY = 600  # seconds in which a job that was told to stop has done so
_OTHER_NODES = 2  # seconds in which they may still say how their ranks ended
_NEWS = ("alarms", "failure", "faults", "skipped", "smallest")  # fields of a record
_CANNOT_START = Text("cannot start {program}: {reason}", "无法启动 {program}：{reason}")


@dataclass
class Ending:
    """All that is known of a job once it is over."""

    status: int  # negative for a signal
    stderr: str
    parts: "list[Part]"  # this node's first


class Supervisor:
    def __init__(self, station: Station, orders: Orders) -> None:
        self._station = station
        self.capture = Capture(station.folder)
        folder = str(station.folder) if station.has_folder else ""
        self._orders = replace(
            orders, folder=folder, interval=station.interval, copy_stderr=self.capture.needs_guests
        )
        self._over = threading.Event()
        self._watcher: Watcher | None = None

    def run(self, command: Sequence[str], announcer: "Announcer") -> int:
        """The job's own status."""
        node, capture = self._station.node, self.capture
        signals = Forwarder(self._note_signal)
        try:
            job = subprocess.Popen(
                command,
                env=_environment(self._orders),
                stdout=capture.stdout,
                stderr=capture.stderr,
                close_fds=False,
            )
        except OSError as error:
            raise TrainmendError(_CANNOT_START.fill(program=command[0], reason=error.strerror)) from error
        finally:
            capture.job_started()
        node.pid = job.pid
        watch = threading.Thread(target=self._watch, args=(announcer,), daemon=True)
        with deaf():
            watch.start()
        status = signals.wait(job)
        ended = time.time()
        self._over.set()
        watch.join(_LAST_LOOK)
        node.status, node.ended = status, ended
        self._forget_old_signal()
        capture.drain()
        return HUNG if node.stopped else status

    def has_nothing_to_tell(self) -> bool:
        """Of a job that went well. Asking is much quicker than loading all that `ending` needs."""
        if self._station.shared or (self._watcher and self._watcher.hang):
            return False
        with contextlib.suppress(OSError, ValueError):
            records = (json.loads(path.read_bytes()) for path in self._station.folder.glob("*.json"))
            return not any(record.get(field) for record in records for field in _NEWS)
        return False

    def ending(self, status: int) -> Ending:
        from trainmend.run.stored.folder import Reader, parts_under

        station, reader = self._station, Reader()
        stderr = self.capture.text() if status or station.shared else b""
        if station.shared and self.capture.is_a_file:
            tail.append(station.folder / tail.STDERR_LOG, stderr)
        self._note_the_gone(reader.own_part(station.folder, station.node))
        station.publish(now=True)
        own = reader.own_part(station.folder, station.node)
        own.hang = self._watcher.hang if self._watcher else None
        parts, deadline = [own], time.monotonic() + _OTHER_NODES
        while status and station.shared:
            parts = reader.run(parts_under(station.shared), own)
            if all(part.node.ended for part in parts) or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        if status and any(part.node.stopped for part in parts):  # its ranks ended because another node's did
            status = HUNG
        return Ending(status, stderr.decode(errors="replace"), parts)

    def _note_the_gone(self, own: "Part") -> None:
        """Those that went after the watcher's last look."""
        node = own.node
        for record in (process.record for process in own.processes if not process.reaped):
            is_unseen = not node.sightings.get(record.name, Sighting()).gone
            if record.machine == node.machine and is_unseen and not record.ended:
                import psutil

                if not psutil.pid_exists(record.pid):
                    node.sightings[record.name] = Sighting(gone=node.ended)

    def _watch(self, announcer: "Announcer") -> None:
        if not self._station.has_folder:
            announcer.blinded()
        elif not self._over.wait(_HEAD_START):
            try:
                from trainmend.run.watching.watcher import Watcher

                self._watcher = Watcher(self._station, self._orders, announcer)
                self._watcher.keep_watch(self._over.wait)
            except Exception as error:
                announcer.failed(error)

    def _note_signal(self, number: int) -> None:
        node = self._station.node
        self._forget_old_signal()
        if number in STOPPING and not node.signalled:
            node.signalled, node.signal = time.time(), number

    def _forget_old_signal(self) -> None:
        """A job may take one as a cue to save, and go on for days."""
        node = self._station.node
        if node.signalled and time.time() - node.signalled > _TO_OBEY:
            node.signalled = node.signal = None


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

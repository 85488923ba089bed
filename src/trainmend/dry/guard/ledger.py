"""What the guard has done so far, in a file, so that forked processes all see the same."""

import json
import mmap
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from trainmend.dry.guard import real

_STAMP_SIZE = 8


class Ledger:
    """Records are only appended. Each process replays those that it has not seen."""

    def __init__(self, path: str) -> None:
        self.places: dict[str, str] = {}  # the script's name for a file or folder: where it really is
        self.names: dict[str, str] = {}  # the reverse
        self.children: dict[str, set[str]] = {}  # the keys of `places`, by their folder
        self.blocked: dict[str, None] = {}
        self.sealed = False
        self.version = 0
        self._path = path
        self._unread: deque[bytes] = deque()
        self._offset = 0
        # Forks share this memory. Each write changes it, which spares every `stat` a look at the file.
        self._stamp = mmap.mmap(-1, _STAMP_SIZE)
        self._stamp_seen = self._stamp[:]
        real.open(path, "ab").close()
        self._start_unlocked()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self._threads.acquire(),
                after_in_parent=lambda: self._threads.release(),
                after_in_child=self._start_unlocked,
            )

    def _start_unlocked(self) -> None:
        self._threads = threading.RLock()
        self._held = False
        self.version += 1  # /proc/self leads elsewhere in a child

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads and processes from changing the overlay."""
        with self._threads:
            if self._held:
                yield
                return
            with real.FileIO(self._path + ".lock", "a") as lock:
                if sys.platform != "win32":  # which has no fork
                    os.lockf(lock.fileno(), os.F_LOCK, 0)
                self._held = True
                try:
                    self.catch_up()
                    yield
                finally:
                    self._held = False

    def write(self, *records: tuple[str, ...]) -> None:
        """Other processes see all of these records, or none yet."""
        with real.FileIO(self._path, "a") as file:
            file.write(json.dumps(records).encode() + b"\n")
        self._stamp[:] = os.urandom(_STAMP_SIZE)
        self.catch_up()

    def block(self, name: str) -> None:
        if name not in self.blocked:
            self.write(("block", name))

    def catch_up(self) -> None:
        if (self._stamp[:] == self._stamp_seen and not self._unread) or not real.status(self._path):
            return
        with self._threads:
            stamp = self._stamp[:]
            with real.FileIO(self._path) as file:
                file.seek(self._offset)
                lines = file.readall().split(b"\n")[:-1]
            self._unread.extend(lines)
            self._offset += sum(len(line) + 1 for line in lines)
            self._stamp_seen = stamp
            while self._unread:
                for record in json.loads(self._unread[0]):
                    self._replay(*record)
                self.version += 1
                if self._unread:  # a finalizer may have caught up meanwhile
                    self._unread.popleft()

    def below(self, folder: str) -> dict[str, str]:
        prefix = os.path.join(folder, "")
        parents = [parent for parent in self.children if parent == folder or parent.startswith(prefix)]
        return {name: self.places[name] for parent in parents for name in self.children[parent]}

    def _replay(self, action: str, name: str = "", location: str = "") -> None:
        if action == "place":
            self._unlist(name)
            self.places[name], self.names[location] = location, name
            self.children.setdefault(os.path.dirname(name), set()).add(name)
        elif action == "forget":
            self._unlist(name)
            self.places.pop(name, None)
        elif action == "block":
            self.blocked[name] = None
        elif action == "seal":
            self.sealed = True
        elif action == "reset":
            self.places, self.names, self.children, self.blocked, self.sealed = {}, {}, {}, {}, False

    def _unlist(self, name: str) -> None:
        if name not in self.places:
            return
        if self.names.get(self.places[name]) == name:
            del self.names[self.places[name]]
        parent = os.path.dirname(name)
        self.children[parent].discard(name)
        if not self.children[parent]:
            del self.children[parent]

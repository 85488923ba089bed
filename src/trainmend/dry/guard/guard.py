"""Puts the guards in place, and tells what they kept from happening."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from trainmend.dry.guard import backstop, downloads, landlock, real, trackers
from trainmend.dry.guard.files import Files
from trainmend.dry.guard.ledger import Ledger
from trainmend.dry.guard.native import Native
from trainmend.dry.guard.network import Network
from trainmend.dry.guard.overlay import Overlay
from trainmend.dry.guard.patching import Libraries
from trainmend.dry.guard.processes import Processes
from trainmend.dry.guard.stopping import Stopper
from trainmend.dry.guard.view import View


class Guard:
    """Once it is installed, only `scratch` and descriptors that are already open can really be written.

    `on_stop` hears the reason before `Unguarded` is raised, in the thread that made the call. If that is
    in a forked process, the same then happens in the main thread of this one. It need not return.
    """

    def __init__(self, scratch: Path, on_stop: Callable[[str], None]) -> None:
        self._scratch = os.path.realpath(scratch)
        self._stopper = Stopper(on_stop, os.path.join(self._scratch, "stopped"))
        self._temporary, store = (os.path.join(self._scratch, name) for name in ("tmp", "overlay"))
        os.makedirs(self._temporary, exist_ok=True)
        os.makedirs(store, exist_ok=True)
        self._ledger = Ledger(os.path.join(self._scratch, "ledger"))
        self._view = View(self._scratch, self._ledger)
        self._overlay = Overlay(self._view, store, self._stopper.stop)
        self._network = Network(self._view, self._stopper.stop)
        self._native = Native(self._overlay, self._network.refuse)
        self.confined = False  # whether the system, too, refuses writes to the user's files

    def install(self) -> None:
        """For the rest of the process's life. Call it before any library is imported."""
        sys.dont_write_bytecode = True
        os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._temporary))
        tempfile.tempdir = self._temporary
        libraries = Libraries()
        processes = Processes(self._view, self.writable, self._stopper)
        Files(self._overlay, self._temporary).install()
        self._stopper.install()
        processes.install(libraries)
        self._native.install(libraries)
        self._network.install(libraries)
        trackers.disable(libraries, self._ledger, self._temporary)
        libraries.watch()
        files = backstop.Backstop(self._view, self._stopper.stop)
        backstop.listen({**files.checks(), **self._network.checks(), **processes.checks()})
        self.confined = landlock.confine(self._scratch)

    def seal(self) -> None:
        """Made-up values exist from now on, until `reset`."""
        if not self._ledger.sealed:
            self._ledger.write(("seal",))

    def reset(self) -> None:
        """Forgets all that the script did, so that it can run again. Downloaded models are kept."""
        if self._view.name_of(real.getcwd()) != real.getcwd():
            os.chdir(next(str(up) for up in (Path.cwd(), *Path.cwd().parents) if real.status(str(up))))
        with self._ledger.locked():
            with downloads.kept(self._overlay):
                self._ledger.write(("reset",))
            used = {os.path.dirname(location) for location in self._ledger.places.values()}
            for slot in {entry.path for entry in os.scandir(self._overlay.store)} - used:
                shutil.rmtree(slot, ignore_errors=True)

    def diverted(self) -> tuple[str, ...]:
        """The user's paths that would by now have been written, renamed or deleted."""
        self._ledger.catch_up()
        names = set()
        for name, location in tuple(self._ledger.places.items()):
            if self._view.ours(name) or not (location == self._view.gone or real.status(location)):
                continue
            names.add(name)
            if self._view.ours(location) and not os.path.islink(name):
                names.update(
                    os.path.join(folder, file) for folder, _, files in os.walk(name) for file in files
                )
        return tuple(sorted(downloads.without_caches(names)))

    def blocked(self) -> tuple[str, ...]:
        """The trackers, hosts and programs that were kept from the script."""
        self._ledger.catch_up()
        return tuple(self._ledger.blocked)

    def writable(self, path: str | os.PathLike[str], keep: bool = False) -> str:
        """Where native code must write for this path. With `keep`, the present content is there."""
        return self._native.writable(path, keep)

    def readable(self, path: str | os.PathLike[str]) -> str:
        """Where this path's content is now."""
        return self._view.readable(path)

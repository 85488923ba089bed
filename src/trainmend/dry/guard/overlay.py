"""Changes to files, made in the scratch folder and the ledger instead of among the user's files.

A new folder is a real one in the scratch folder, and all in it is real too. Renaming or deleting what
is the user's only makes an entry in the ledger. A file is copied when it is opened to be changed.
"""

import errno
import os
import shutil
import stat
import sys
from importlib.machinery import FileFinder

from trainmend.dry.guard import real
from trainmend.dry.guard.stopping import Stop
from trainmend.dry.guard.view import Place, View, failure

LARGE = 64 << 20  # not worth copying for the sake of its mode, its times or a second name
TOO_LARGE = 2 << 30

_Record = tuple[str, ...]


def is_device(location: str) -> bool:
    """Terminals, /dev/null, GPUs and this process's own settings: writing there changes no file."""
    if sys.platform == "win32":
        return location.startswith("\\\\.\\") or os.path.basename(location).lower() in ("nul", "con")
    if location.startswith((f"/proc/{os.getpid()}/", "/dev/fd/")):
        return True
    status = real.status(location)
    return status is not None and stat.S_ISCHR(status.st_mode)


class Overlay:
    """Callers hold the ledger's lock from finding a place until they have changed it."""

    def __init__(self, view: View, store: str, stop: Stop) -> None:
        self.view = view
        self.store = store
        self._ledger = view.ledger
        self._stop = stop

    def create(self, place: Place) -> str:
        """The location for something that must not exist yet."""
        if real.status(place.location):
            raise failure(errno.EEXIST, place.name)
        self._check_folder(place)
        location = self._room_for(place)
        self._write(self._entry(place, location))
        return location

    def open(self, place: Place, flags: int) -> str:
        """The location that can be opened with these flags."""
        if self.view.ours(place.location):
            return place.location
        status = real.status(place.location)
        if is_device(place.location):
            return place.location
        if status is None:
            if not flags & os.O_CREAT:
                raise failure(errno.ENOENT, place.name)
            return self.create(place)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            raise failure(errno.EEXIST, place.name)
        if stat.S_ISDIR(status.st_mode):
            raise failure(errno.EISDIR, place.name)
        if stat.S_ISLNK(status.st_mode):
            raise failure(errno.ELOOP, place.name)
        if not real.access(place.location, os.W_OK):
            raise failure(errno.EACCES, place.name)
        return self.copy(place, keep=not flags & os.O_TRUNC)

    def own(self, place: Place) -> str | None:
        """The location whose mode and times can be changed. None if the change is to be left out."""
        if self.view.ours(place.location):
            return place.location
        status = real.lstat(place.location)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGE:
            return None
        return self.copy(place, keep=True)

    def own_folder(self, place: Place) -> str:
        """The location of a whole folder, for native code that writes what it likes in there."""
        if not real.status(place.location):
            return place.location if self.view.ours(place.location) else self.create(place)
        below = self._ledger.below(place.name)
        if self.view.ours(place.location) and not below:
            return place.location
        files = (os.path.join(folder, name) for folder, _, names in os.walk(place.name) for name in names)
        self._check_size(place, sum(os.lstat(file).st_size for file in files))
        copy = shutil.copytree(place.name, self._slot(place), symlinks=True)
        self._write(("place", place.name, copy), *(("forget", name) for name in below))
        return copy

    def link(self, source: Place, target: Place) -> None:
        if stat.S_ISDIR(real.lstat(source.location).st_mode):
            raise failure(errno.EEXIST if real.status(target.location) else errno.EPERM, source.name)
        if real.status(target.location):
            raise failure(errno.EEXIST, target.name)
        if location := self.own(source):
            follow = os.link not in os.supports_follow_symlinks
            real.link(location, self.create(target), follow_symlinks=follow)
        else:
            self._write(self._entry(target, source.location))

    def unlink(self, place: Place) -> None:
        mode = real.lstat(place.location).st_mode
        if stat.S_ISDIR(mode):
            raise failure(errno.EISDIR, place.name)
        self._check_folder(place)
        if self.view.ours(place.location):
            real.unlink(place.location)
        if not stat.S_ISREG(mode) or place.name in self._ledger.places or not self.view.ours(place.home):
            self._write(self._vacancy(place))

    def rmdir(self, place: Place) -> None:
        if not stat.S_ISDIR(real.lstat(place.location).st_mode):
            raise failure(errno.ENOTDIR, place.name)
        if self.view.contents(place):
            raise failure(errno.ENOTEMPTY, place.name)
        self._check_folder(place)
        if self.view.ours(place.location):
            real.rmdir(place.location)
        self._write(self._vacancy(place), *(("forget", name) for name in self._ledger.below(place.name)))

    def rename(self, source: Place, target: Place) -> None:
        moved, replaced = real.lstat(source.location), real.status(target.location)
        if replaced and os.path.samestat(moved, replaced):
            return
        self._check_rename(source, target, moved, replaced)
        location = source.location
        if self.view.ours(source.location):
            location = target.location if self.view.ours(target.location) else self._room_for(target)
            real.replace(source.location, location)
        elif replaced and self.view.ours(target.location):
            (real.rmdir if stat.S_ISDIR(replaced.st_mode) else real.unlink)(target.location)
        inside = self._ledger.below(source.name)
        self._write(
            *(("forget", name) for name in (*self._ledger.below(target.name), *inside)),
            self._entry(target, location),
            *(("place", target.name + name[len(source.name) :], at) for name, at in inside.items()),
            self._vacancy(source),
        )

    def _check_rename(
        self, source: Place, target: Place, moved: os.stat_result, replaced: os.stat_result | None
    ) -> None:
        if target.name.startswith(source.name + os.sep):
            raise failure(errno.EINVAL, source.name)
        if source.name.startswith(target.name + os.sep):
            raise failure(errno.ENOTEMPTY, source.name)
        if replaced and stat.S_ISDIR(moved.st_mode) != stat.S_ISDIR(replaced.st_mode):
            raise failure(errno.ENOTDIR if stat.S_ISDIR(moved.st_mode) else errno.EISDIR, source.name)
        if replaced and stat.S_ISDIR(replaced.st_mode) and self.view.contents(target):
            raise failure(errno.ENOTEMPTY, source.name)
        self._check_folder(source)
        self._check_folder(target)

    def _check_folder(self, place: Place) -> None:
        """What would be refused in a real run is refused here: libraries fall back on other folders."""
        if not real.access(os.path.dirname(place.home), os.W_OK):
            raise failure(errno.EACCES, place.name)

    def _check_size(self, place: Place, size: int) -> None:
        if size > TOO_LARGE:
            self._stop(f"opening {place.name} to change it ({size / 2**30:.1f} GB, too large to copy)")

    def copy(self, place: Place, keep: bool) -> str:
        """Puts a file of ours in place of the user's: with its content, or empty."""
        status = real.lstat(place.location)
        keep = keep and stat.S_ISREG(status.st_mode)
        self._check_size(place, status.st_size if keep else 0)
        location = self._room_for(place)
        with real.open(location, "wb") as copy:
            if keep:
                with real.open(place.location, "rb") as original:
                    shutil.copyfileobj(original, copy, 1 << 20)
        real.utime(location, ns=(status.st_atime_ns, status.st_mtime_ns))
        real.chmod(location, stat.S_IMODE(status.st_mode))
        self._write(self._entry(place, location))
        return location

    def _room_for(self, place: Place) -> str:
        return place.home if self.view.ours(place.home) else self._slot(place)

    def _slot(self, place: Place) -> str:
        """A folder to itself lets a file keep its name, by which native writers choose a format."""
        folder = os.path.join(self.store, os.urandom(8).hex())
        real.mkdir(folder)
        return os.path.join(folder, os.path.basename(place.name))

    def _entry(self, place: Place, location: str) -> _Record:
        return ("forget", place.name) if location == place.home else ("place", place.name, location)

    def _vacancy(self, place: Place) -> _Record:
        return ("place", place.name, self.view.gone) if real.status(place.home) else ("forget", place.name)

    def _write(self, *records: _Record) -> None:
        self._ledger.write(*records)
        if any(record[0] == "place" and record[2] != self.view.gone for record in records):
            # Importers notice a new module by its folder's time, which stays as it was.
            for finder in tuple(sys.path_importer_cache.values()):
                if isinstance(finder, FileFinder):
                    finder.invalidate_caches()

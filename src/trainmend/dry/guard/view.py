"""The file system as the script sees it: the user's files, with the ledger's changes laid over them."""

import errno
import os
import stat
import sys
from typing import Any, NamedTuple

from trainmend.dry.guard import real
from trainmend.dry.guard.ledger import Ledger

_MOST_LINKS = 40


class Place(NamedTuple):
    name: str  # what the script calls it: absolute, and through no link
    location: str  # where it really is
    home: str  # where it would be, had it no entry of its own in the ledger


def failure(code: int, name: str) -> OSError:
    return OSError(code, os.strerror(code), name)


def descriptor_location(descriptor: int) -> str:
    """Empty for a pipe, a socket or a file without a name, and where the system does not tell."""
    try:
        if sys.platform == "darwin":
            import fcntl

            location = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        else:
            location = real.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return ""
    return "" if _nameless(location) else location


def _nameless(target: str) -> bool:
    return not os.path.isabs(target) or target.endswith(" (deleted)")


class View:
    def __init__(self, scratch: str, ledger: Ledger) -> None:
        self.ledger = ledger
        self.gone = os.path.join(scratch, "gone", "gone")  # the location of all that was deleted
        self._scratch = os.path.join(scratch, "")
        self._folders: tuple[int, dict[str, Place]] = (-1, {})

    def ours(self, location: str) -> bool:
        return location.startswith(self._scratch) and location != self.gone

    def unchanged(self) -> bool:
        self.ledger.catch_up()
        return not self.ledger.places

    def name_of(self, location: str) -> str:
        head = location
        while head not in self.ledger.names:
            head, tail = os.path.split(head)
            if not tail:
                return location
        return self.ledger.names[head] + location[len(head) :]

    def find(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> Place:
        """The last part of the path need not exist. Its folder must, or this fails as the system would."""
        text = os.fsdecode(path)
        if not text:
            raise failure(errno.ENOENT, text)
        self.ledger.catch_up()
        if not os.path.isabs(text):
            start = real.getcwd() if dir_fd is None else descriptor_location(dir_fd)
            if not start:
                raise failure(errno.ENOENT, text)
            text = os.path.join(self.name_of(start), text)
        if sys.platform == "win32":
            text = os.path.abspath(text.removeprefix("\\\\?\\"))
        return self._find(text, follow, 0)

    def is_untouched(self, path: Any, follow: bool) -> bool:
        """Whether the system can be asked directly. Imports need it quick, so it may wrongly say no."""
        self.ledger.catch_up()
        if not self.ledger.places:
            return True
        if type(path) is not str:
            return False
        head, _, tail = path.rpartition(os.sep)
        version, known = self._folders
        folder = known.get(head) if version == self.ledger.version else None
        if folder is None or not head == folder.name == folder.location:
            return False
        if tail == os.pardir or path in self.ledger.places or (os.altsep and os.altsep in tail):
            return False
        if follow:
            try:
                real.readlink(path)
            except OSError:
                return True
        return not follow

    def readable(self, path: Any) -> str:
        """The path as it was given, unless that would lead to something else."""
        if self.unchanged():
            return os.fsdecode(path)
        try:
            location = self.find(path).location
        except OSError:
            return self.gone if real.status(os.fsdecode(path)) else os.fsdecode(path)
        try:
            same = os.path.samestat(real.stat(path), real.stat(location))
        except OSError:
            same = not real.status(os.fsdecode(path)) and not real.status(location)
        return os.fsdecode(path) if same else location

    def changes_in(self, folder: Place) -> dict[str, bool]:
        """The names in a folder that have entries of their own, and whether they exist."""
        places = self.ledger.places
        return {
            os.path.basename(name): real.status(places.get(name, self.gone)) is not None
            for name in tuple(self.ledger.children.get(folder.name, ()))
        }

    def contents(self, folder: Place) -> list[str]:
        changes = self.changes_in(folder)
        kept = [name for name in real.listdir(folder.location) if name not in changes]
        return kept + sorted(name for name, exists in changes.items() if exists)

    def _find(self, path: str, follow: bool, links: int) -> Place:
        head, tail = os.path.split(path)
        if not tail:
            if head == path:
                return Place(path, path, path)
            place = self._find(head, True, links)
            return self._folder(head, links) if real.status(place.location) else place
        folder = self._folder(head, links)
        if tail == os.curdir:
            return folder
        if tail == os.pardir:
            return self._folder(os.path.dirname(folder.name), links)
        name = folder.name.rstrip(os.sep) + os.sep + tail
        home = folder.location.rstrip(os.sep) + os.sep + tail
        place = Place(name, self.ledger.places.get(name, home), home)
        return self._follow(place, links) if follow else place

    def _follow(self, place: Place, links: int) -> Place:
        try:
            target = real.readlink(place.location)
        except OSError:
            return place
        if links >= _MOST_LINKS:
            raise failure(errno.ELOOP, place.name)
        if place.name.startswith("/proc/") and place.name.count("/") > 2:
            if _nameless(target):  # such as pipe:[7], which only the kernel can follow
                return place
            target = self.name_of(target)
        target = target.removeprefix("\\\\?\\")
        return self._find(os.path.join(os.path.dirname(place.name), target), True, links + 1)

    def _folder(self, path: str, links: int) -> Place:
        version, known = self._folders
        if version != self.ledger.version:
            _, known = self._folders = (self.ledger.version, {})
        if path in known:
            return known[path]
        place = self._find(path, True, links)
        if not stat.S_ISDIR(real.stat(place.location).st_mode):
            raise failure(errno.ENOTDIR, path)
        if not path.startswith(("/proc/", "/dev/fd")):  # those change without us
            known[path] = place
        return place

"""Stops the run before a change to the user's files that came by none of our replacements."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from trainmend.dry.guard import real
from trainmend.dry.guard.files import WRITING, Files
from trainmend.dry.guard.overlay import is_device
from trainmend.dry.guard.stopping import Stop
from trainmend.dry.guard.view import View, descriptor_location

Checks = dict[str, Callable[..., None]]  # by audit event; each takes the event's arguments

# For each audit event: whether the call follows a link, and the positions of (a path, its dir_fd).
_CHANGES: dict[str, tuple[bool, tuple[tuple[int, int | None], ...]]] = {
    "os.chflags": (True, ((0, None),)),
    "os.chmod": (True, ((0, 2),)),
    "os.chown": (True, ((0, 3),)),
    "os.link": (False, ((0, 2), (1, 3))),
    "os.mkdir": (False, ((0, 2),)),
    "os.remove": (False, ((0, 1),)),
    "os.removexattr": (True, ((0, None),)),
    "os.rename": (False, ((0, 2), (1, 3))),
    "os.rmdir": (False, ((0, 1),)),
    "os.setxattr": (True, ((0, None),)),
    "os.symlink": (False, ((1, 2),)),
    "os.truncate": (True, ((0, None),)),
    "os.utime": (True, ((0, 3),)),
    "_winapi.CopyFile2": (True, ((1, None),)),
    "_winapi.CreateJunction": (False, ((1, None),)),
}


def listen(checks: Checks) -> None:
    """An audit hook cannot be removed, and hears every thread until the interpreter is gone."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](*arguments)

    sys.addaudithook(hook)


class Backstop:
    def __init__(self, view: View, stop: Stop) -> None:
        self._view = view
        self._stop = stop

    def checks(self) -> Checks:
        changes = {event: partial(self._change, event) for event in _CHANGES}
        return {**changes, "open": self._open, "sqlite3.connect": self._connect}

    def _open(self, path: Any, _: str | None, flags: int) -> None:
        # Our own `open` announces the script's path, and then opens another.
        if flags & WRITING and not isinstance(path, int) and not _called_by(Files.open):
            self._check("open", path, not flags & (os.O_EXCL | getattr(os, "O_NOFOLLOW", 0)), None)

    def _connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            from urllib.parse import unquote

            name, _, query = name.removeprefix("file:").partition("?")
            name = "" if "mode=memory" in query or "immutable=1" in query else unquote(name)
        if name not in ("", ":memory:"):
            self._check("sqlite3.connect", name, True, None)

    def _change(self, event: str, *arguments: Any) -> None:
        follow, paths = _CHANGES[event]
        if _called_by(Files._adjust):  # the event does not say that a link is not followed
            return
        if event == "os.truncate" and isinstance(arguments[0], int):  # was checked when it was opened
            return
        for path, folder in paths:
            self._check(event, arguments[path], follow, None if folder is None else arguments[folder])

    def _check(self, call: str, path: Any, follow: bool, dir_fd: int | None) -> None:
        if isinstance(path, int):
            location = descriptor_location(path)
        else:
            start = real.getcwd if dir_fd in (None, -1) else partial(descriptor_location, dir_fd)
            path = os.fsdecode(path)
            location = _through_links(path if os.path.isabs(path) else os.path.join(start(), path), follow)
        if location and not self._view.ours(location) and not (call == "open" and is_device(location)):
            self._stop(f"{call}({path!r})")


def _called_by(function: Callable[..., Any]) -> bool:
    """Whether it made the audited call itself. Between it and here are the hook and one check."""
    try:
        return sys._getframe(3).f_code is function.__code__
    except ValueError:
        return False


def _through_links(path: str, follow: bool, links: int = 0) -> str:
    """As `os.path.realpath`, which now looks at the overlay."""
    head, tail = os.path.split(path)
    if head == path or links > 40:
        return path
    path = os.path.normpath(os.path.join(_through_links(head, True, links), tail))
    try:
        target = real.readlink(path) if follow else ""
    except OSError:
        return path
    if not target or (path.startswith("/proc/") and (":[" in target or target.endswith(" (deleted)"))):
        return path
    return _through_links(os.path.join(os.path.dirname(path), target), True, links + 1)

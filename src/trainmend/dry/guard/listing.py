"""`os.scandir` over the overlay."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from trainmend.dry.guard import real
from trainmend.dry.guard.view import Place, View


class Entry:
    """Stands for an `os.DirEntry`, which cannot be made from Python."""

    def __init__(self, name: str, folder: Place, prefix: Any) -> None:
        self.name = os.fsencode(name) if isinstance(prefix, bytes) else name
        self.path = os.path.join(prefix, self.name)
        self._whole = os.path.join(folder.name, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: Callable[[int], bool], follow: bool) -> bool:
        try:
            return kind(self.stat(follow_symlinks=follow).st_mode)
        except FileNotFoundError:
            return False


class Scan:
    """Gives the system's own entries where they are right, since those know their kind without a call."""

    def __init__(self, view: View, folder: Place, path: str | bytes | int) -> None:
        prefix = "" if isinstance(path, int) else path
        entries: list[Any]
        if isinstance(path, int) or view.readable(path) != os.fsdecode(path):
            entries = [Entry(name, folder, prefix) for name in view.contents(folder)]
        else:
            changes = view.changes_in(folder)
            with real.scandir(path) as found:
                entries = [
                    Entry(os.fsdecode(entry.name), folder, prefix) if entry.is_symlink() else entry
                    for entry in found
                    if not changes or os.fsdecode(entry.name) not in changes
                ]
            entries += [Entry(name, folder, prefix) for name in sorted(changes) if changes[name]]
        self._entries: Iterator[Any] = iter(entries)

    def __iter__(self) -> "Scan":
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "Scan":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())

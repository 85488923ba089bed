"""Python's file functions, sent through the overlay. `pathlib`, `shutil` and imports are built on them."""

import errno
import genericpath
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from trainmend.dry.guard import real
from trainmend.dry.guard.listing import Scan
from trainmend.dry.guard.overlay import Overlay
from trainmend.dry.guard.patching import Around, Call, replace_everywhere
from trainmend.dry.guard.view import Place, descriptor_location, failure

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND | getattr(os, "O_TEMPORARY", 0)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_NAMELESS = getattr(os, "O_TMPFILE", 0)

_Function = Callable[..., Any]


def _blame(error: OSError, path: Any, other: Any = None) -> None:
    """The script's errors name its own paths, not the scratch folder."""
    error.filename = path if isinstance(path, int) else os.fspath(path)
    if other is not None:
        error.filename2 = os.fspath(other)


class Files:
    def __init__(self, overlay: Overlay, temporary: str) -> None:
        self._overlay = overlay
        self._view = overlay.view
        self._temporary = temporary

    def install(self) -> None:
        by_name: dict[str, Around] = {
            "stat": self._stat,
            "access statvfs pathconf getxattr listxattr chdir": partial(self._read, True),
            "lstat readlink": partial(self._read, False),
            "chmod chown utime chflags setxattr removexattr fchmod fchown": partial(self._adjust, True),
            "lchmod lchown lchflags": partial(self._adjust, False),
            "mkdir mkfifo mknod": self._create,
            "remove unlink": partial(self._remove, self._overlay.unlink),
            "rmdir": partial(self._remove, self._overlay.rmdir),
            "rename replace": self._rename,
            "getcwd getcwdb": self._getcwd,
            "open": self._open_descriptor,
            "link": self._link,
            "symlink": self._symlink,
            "truncate": self._truncate,
            "listdir": self._listdir,
            "scandir": self._scandir,
        }
        arounds = {
            getattr(os, name): around
            for names, around in by_name.items()
            for name in names.split()
            if hasattr(os, name)
        }
        replace_everywhere({**arounds, real.open: partial(self.open, 7), real.FileIO: partial(self.open, 3)})
        if sys.platform == "win32":  # there, these ask the system directly
            for name in ("exists", "lexists", "isdir", "isfile", "islink"):
                setattr(os.path, name, getattr(genericpath, name, getattr(os.path, name)))

    def open(self, opener_position: int, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """Through an opener, so that the file's `name` is the one that the script gave."""
        call = Call(args, kwargs)
        if call.get(opener_position, "opener") is None:
            call.set(opener_position, "opener", self._opener)
        return original(*call.args, **call.kwargs)

    def _opener(self, path: Any, flags: int) -> int:
        return self._open_descriptor(real.open_descriptor, path, flags, 0o666)

    def _open_descriptor(
        self,
        original: Callable[..., int],
        path: Any,
        flags: int,
        mode: int = 0o777,
        *,
        dir_fd: int | None = None,
    ) -> int:
        if not flags & WRITING:
            if self._view.is_untouched(path, not flags & _NO_FOLLOW):
                return original(path, flags, mode, dir_fd=dir_fd)
            with self._blaming(path):
                return original(self._view.find(path, not flags & _NO_FOLLOW, dir_fd).location, flags, mode)
        if _NAMELESS and flags & _NAMELESS == _NAMELESS:
            return original(self._temporary, flags, mode)
        follow = not flags & _NO_FOLLOW and not (flags & os.O_CREAT and flags & os.O_EXCL)
        with self._changing(path):
            location = self._overlay.open(self._view.find(path, follow, dir_fd), flags)
        with self._blaming(path):  # without the lock: opening a pipe waits for its reader
            return original(location, flags, mode)

    def _read(self, follow: bool, original: _Function, /, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        follow = kwargs.get("follow_symlinks", follow)
        if path is None or isinstance(path, int) or self._view.is_untouched(path, follow):
            return original(path, *args, **kwargs)
        try:
            place = self._view.find(path, follow, kwargs.pop("dir_fd", None))
            location = os.fsencode(place.location) if isinstance(path, bytes) else place.location
            return original(location, *args, **kwargs)
        except OSError as error:
            if original is real.access:
                return False
            _blame(error, path)
            raise

    def _stat(self, original: _Function, /, path: Any, **kwargs: Any) -> Any:
        """Imports make thousands. For what is no link, `lstat` both says so and gives the answer."""
        if os.name == "posix" and type(path) is str and not kwargs and self._view.is_untouched(path, False):
            status = real.lstat(path)
            if not stat.S_ISLNK(status.st_mode):
                return status
        return self._read(True, original, path, **kwargs)

    def _getcwd(self, original: Callable[[], str | bytes]) -> str | bytes:
        location = original()
        self._view.ledger.catch_up()
        name = self._view.name_of(os.fsdecode(location))
        return os.fsencode(name) if isinstance(location, bytes) else name

    def _listdir(self, original: _Function, path: Any = None) -> Any:
        if self._view.unchanged():
            return original(path)
        path = os.curdir if path is None else path
        with self._blaming(path):
            names = self._view.contents(self._find(path))
        return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names

    def _scandir(self, original: _Function, path: Any = None) -> Any:
        path = os.curdir if path is None else path if isinstance(path, int) else os.fspath(path)
        with self._blaming(path):
            return Scan(self._view, self._find(path), path)

    def _adjust(self, follow: bool, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        call = Call(args, kwargs)
        keyword = "fd" if "fd" in kwargs else "path"
        path = call.get(0, keyword)
        if isinstance(path, int):
            location = descriptor_location(path)
            if not location or self._view.ours(location):
                call.make(original)
                return
            original = getattr(os, original.__name__.removeprefix("f"))
        with self._changing(path):
            place = self._find(path, kwargs.get("follow_symlinks", follow), kwargs.pop("dir_fd", None))
            if owned := self._overlay.own(place):
                kwargs.pop(keyword, None)
                original(owned, *args[1:], **kwargs)

    def _create(
        self, original: _Function, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any
    ) -> None:
        with self._changing(path):
            original(self._overlay.create(self._view.find(path, False, dir_fd)), *args, **kwargs)

    def _remove(
        self, remove: Callable[[Place], None], _: _Function, path: Any, *, dir_fd: int | None = None
    ) -> None:
        with self._changing(path):
            remove(self._view.find(path, False, dir_fd))

    def _rename(
        self,
        original: _Function,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
    ) -> None:
        with self._changing(src, dst):
            source, target = self._view.find(src, False, src_dir_fd), self._view.find(dst, False, dst_dir_fd)
            if sys.platform == "win32" and original is not real.replace and real.status(target.location):
                raise failure(errno.EEXIST, target.name)
            self._overlay.rename(source, target)

    def _link(
        self,
        _: _Function,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
        follow_symlinks: bool = sys.platform == "darwin" or sys.version_info >= (3, 14),
    ) -> None:
        with self._changing(src, dst):
            source = self._view.find(src, follow_symlinks, src_dir_fd)
            real.lstat(source.location)
            self._overlay.link(source, self._view.find(dst, False, dst_dir_fd))

    def _symlink(
        self,
        original: _Function,
        src: Any,
        dst: Any,
        target_is_directory: bool = False,
        *,
        dir_fd: int | None = None,
    ) -> None:
        with self._changing(src, dst):
            original(src, self._overlay.create(self._view.find(dst, False, dir_fd)), target_is_directory)

    def _truncate(self, original: _Function, path: Any, length: int) -> None:
        if isinstance(path, int):
            original(path, length)
            return
        with self._changing(path):
            flags = os.O_WRONLY if length else os.O_WRONLY | os.O_TRUNC
            original(self._overlay.open(self._view.find(path), flags), length)

    def _find(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> Place:
        if isinstance(path, int):
            self._view.ledger.catch_up()
            path = self._view.name_of(descriptor_location(path))
        return self._view.find(path, follow, dir_fd)

    @contextmanager
    def _blaming(self, path: Any, other: Any = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _blame(error, path, other)
            raise

    @contextmanager
    def _changing(self, path: Any, other: Any = None) -> Iterator[None]:
        with self._blaming(path, other), self._view.ledger.locked():
            yield

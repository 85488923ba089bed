"""The file functions as they were before the guard replaced them."""

from io import FileIO, open  # noqa: UP029
from os import (
    access,
    chmod,
    getcwd,
    link,
    listdir,
    lstat,
    mkdir,
    readlink,
    replace,
    rmdir,
    scandir,
    stat,
    stat_result,
    symlink,
    unlink,
    utime,
)
from os import open as open_descriptor

__all__ = [
    "FileIO",
    "access",
    "chmod",
    "getcwd",
    "link",
    "listdir",
    "lstat",
    "mkdir",
    "open",
    "open_descriptor",
    "readlink",
    "replace",
    "rmdir",
    "scandir",
    "stat",
    "status",
    "symlink",
    "unlink",
    "utime",
]


def status(path: str) -> stat_result | None:
    """Of the path itself, not of what it links to. None if there is nothing."""
    try:
        return lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None

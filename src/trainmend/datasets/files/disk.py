"""Folders, each listed once. Paths are strings: a million `Path`s take seconds to make."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".jp2", ".pbm", ".pgm", ".pnm", ".ppm"}
)
# Samples that are only looked for.
OTHER_MEDIA = frozenset(
    {".wav", ".flac", ".mp3", ".m4a", ".ogg", ".mp4", ".avi", ".mkv", ".mov", ".webm", ".heic", ".exr"}
    | {".npy", ".npz", ".pt", ".pkl", ".h5", ".mat", ".bin", ".nii", ".dcm", ".gz"}
)

_LITTER = frozenset({"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"})
_MOST_VISITS = 8  # of one folder: links that fan out would otherwise multiply without ever looping


class Listing(NamedTuple):
    files: dict[str, None]  # sorted names, quick to search
    folders: list[str]
    loops: list[str]  # links that lead only to themselves
    refusal: str = ""  # the system's words, if the folder cannot be read


class Disk:
    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._stems: dict[tuple[str, frozenset[str]], dict[str, str]] = {}

    def listing(self, folder: str) -> Listing:
        """Without hidden files, or what desktops and archivers leave behind."""
        if folder not in self._listings:
            self._listings[folder] = _list(folder)
        return self._listings[folder]

    def files(self, folder: str, *suffixes: str) -> list[str]:
        start = join(folder, "")
        return [start + name for name in self.listing(folder).files if name.lower().endswith(suffixes)]

    def folders(self, folder: str) -> list[str]:
        return [join(folder, name) for name in self.listing(folder).folders]

    def has(self, path: str) -> bool:
        """For many files of few folders: on network storage, a listing is cheaper than asking for each."""
        folder, name = os.path.split(path)
        return name in self.listing(folder or ".").files or os.path.isfile(path)

    def by_stem(self, folder: str, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> dict[str, str]:
        """The paths of its files that have one of these extensions, by their names without it."""
        if (folder, suffixes) not in self._stems:
            paths = reversed(self.files(folder, *suffixes))
            self._stems[folder, suffixes] = {stem(path): path for path in paths}
        return self._stems[folder, suffixes]

    def walk(self, root: str, refuse: Callable[[str, str], None]) -> Iterator[str]:
        """Every folder, through links as loaders go. `refuse` gets a path and why; a loop has no words."""
        visits: Counter[str] = Counter()
        waiting: list[tuple[str, tuple[str, ...]]] = [(root, ())]
        while waiting:
            folder, above = waiting.pop()
            real = os.path.join(os.path.realpath(folder), "")
            visits[real] += 1
            if visits[real] > _MOST_VISITS or any(place.startswith(real) for place in above):
                refuse(folder, "")
                continue
            listing = self.listing(folder)
            if listing.refusal:
                refuse(folder, listing.refusal)
            for name in listing.loops:
                refuse(join(folder, name), "")
            yield folder
            waiting += [(inner, (*above, real)) for inner in reversed(self.folders(folder))]


def join(folder: str, name: str) -> str:
    return name if folder == "." else folder + name if folder.endswith(os.sep) else f"{folder}{os.sep}{name}"


def parent(path: str) -> str:
    return os.path.normpath(os.path.join(path, os.pardir))


def suffix(name: str) -> str:
    stem, dot, extension = name.rpartition(".")
    return dot + extension.lower() if stem and "/" not in extension else ""


def stem(path: str) -> str:
    name = os.path.basename(path)
    return name.rpartition(".")[0] or name


def is_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def _list(folder: str) -> Listing:
    files: list[str] = []
    folders: list[str] = []
    loops: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name.lower() in _LITTER:
                    continue
                try:
                    (folders if entry.is_dir() else files).append(entry.name)
                except OSError as error:
                    is_loop = error.errno == errno.ELOOP and not is_image(entry.name)
                    (loops if is_loop else files).append(entry.name)
    except (OSError, ValueError) as error:
        return Listing({}, [], [], getattr(error, "strerror", None) or str(error))
    return Listing(dict.fromkeys(sorted(files)), sorted(folders), sorted(loops))

"""A seeded walk through file operations, which notes all that a script could observe on the way."""

import errno
import os
import random
import shutil
from pathlib import Path

NAMES = ("out", "logs", "best.pt", "config.txt", "latest", "results", "new")


def _write(mode):
    def write(path, _):
        with Path(path).open(mode) as file:
            file.write(f"<{mode}>")

    return write


OPERATIONS = {
    **{f"open {mode}": _write(mode) for mode in ("w", "a", "r+", "x")},
    "read": lambda path, _: Path(path).read_text(),
    "mkdir": lambda path, _: Path(path).mkdir(),
    "makedirs": lambda path, _: Path(path).mkdir(parents=True, exist_ok=True),
    "unlink": lambda path, _: Path(path).unlink(),
    "rmdir": lambda path, _: Path(path).rmdir(),
    "rmtree": lambda path, _: shutil.rmtree(path),
    "rename": os.rename,
    "replace": os.replace,
    "symlink": lambda path, other: Path(path).symlink_to(other),
    "link": lambda path, other: os.link(path, other, follow_symlinks=False),
    "copy": shutil.copyfile,
    "truncate": lambda path, _: os.truncate(path, 3),
    "chmod": lambda path, _: Path(path).is_file() and Path(path).chmod(0o700),
    "listdir": lambda path, _: sorted(entry.name for entry in Path(path).iterdir()),
    "stat": lambda path, _: [Path(path).absolute().is_file() for _ in range(2)],  # the second is cached
    "read whole path": lambda path, _: Path(path).absolute().read_text(),
    "resolve": lambda path, _: os.path.relpath(os.path.realpath(path)),
    "parent": lambda path, other: Path(path, "..", other).is_dir(),
}


def tree(folder="."):
    with os.scandir(folder) as entries:
        return {entry.name: _describe(entry) for entry in entries}


def _describe(entry):
    if entry.is_symlink():
        return ["link", str(Path(entry).readlink()), os.access(entry, os.F_OK)]
    return tree(entry.path) if entry.is_dir() else [Path(entry).read_text(), entry.stat().st_mode]


def walk(seed, steps=60):
    choose, seen = random.Random(seed), []

    def path():
        present = sorted(
            str(Path(top, name)) for top, folders, files in os.walk(".") for name in folders + files
        )
        start = [choose.choice(present)] if present and choose.random() < 0.7 else []
        return "/".join(start + choose.choices(NAMES, k=choose.randint(not start, 1)))

    for _ in range(steps):
        name, first, second = choose.choice(list(OPERATIONS)), path(), path()
        try:
            result = OPERATIONS[name](first, second)
        except OSError as error:
            result = errno.errorcode.get(error.errno, "refused")
        seen.append([name, first, second, result, tree()])
    return seen

"""`mkdir`, `rm`, `cp` and their like, done by Python's file functions, and so in the overlay."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from trainmend.dry.guard.programs import program_name
from trainmend.dry.guard.view import failure

_LONG_OPTIONS = {"--parents": "-p", "--recursive": "-r", "--force": "-f", "--verbose": "-v"}


def _mkdir(options: str, path: str) -> None:
    Path(path).mkdir(parents="p" in options, exist_ok="p" in options)


def _rm(options: str, path: str) -> None:
    if "r" in options.lower() and os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif "f" not in options or os.path.lexists(path):
        os.unlink(path)


def _cp(options: str, source: str, target: str) -> None:
    if not os.path.isdir(source):
        shutil.copy(source, target)
    elif not set(options) & set("rRa"):
        raise failure(errno.EISDIR, source)
    else:
        inside = os.path.realpath(target)  # as in `cp -r . runs/code`

        def itself(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if os.path.join(os.path.realpath(folder), name) == inside]

        shutil.copytree(source, target, symlinks=True, ignore=itself, dirs_exist_ok=True)


def _ln(options: str, source: str, target: str) -> None:
    if "f" in options and os.path.lexists(target):
        os.unlink(target)
    (os.symlink if "s" in options else os.link)(source, target)


# For each program: the options that we know, whether its last operand is a target, and what it does.
_COMMANDS: dict[str, tuple[str, bool, Callable[..., object]]] = {
    "mkdir": ("pv", False, _mkdir),
    "rm": ("rRfv", False, _rm),
    "rmdir": ("v", False, lambda _, path: os.rmdir(path)),
    "touch": ("", False, lambda _, path: Path(path).touch()),
    "cp": ("rRafpuv", True, _cp),
    "mv": ("fv", True, lambda _, source, target: os.replace(source, target)),
    "ln": ("sfnv", True, _ln),
}


def _split(words: Sequence[str]) -> tuple[str, str, list[str]]:
    arguments = [_LONG_OPTIONS.get(word, word) for word in words[1:]]
    options = "".join(word[1:] for word in arguments if word.startswith("-"))
    return program_name(words[0]), options, [word for word in arguments if not word.startswith("-")]


def knows(words: Sequence[str]) -> bool:
    name, options, operands = _split(words)
    if name not in _COMMANDS:
        return False
    known, has_target, _ = _COMMANDS[name]
    return set(options) <= set(known) and len(operands) > has_target


def perform(words: Sequence[str], folder: str) -> bool:
    """Whether it succeeded. Like the real program, it goes on after an operand that fails."""
    name, options, operands = _split(words)
    _, has_target, action = _COMMANDS[name]
    succeeded = True
    for operand in operands[:-1] if has_target else operands:
        as_given = not operand or (name == "ln" and "s" in options)
        paths = [operand if as_given else os.path.join(folder, operand)]
        if has_target:
            target = os.path.join(folder, operands[-1])
            if os.path.isdir(target) and not ("n" in options and os.path.islink(target)):
                target = os.path.join(target, os.path.basename(operand.rstrip("/")))
            paths.append(target)
        try:
            action(options, *paths)
        except OSError as error:
            print(f"{name}: {operand}: {error.strerror or error}", file=sys.stderr)
            succeeded = False
    return succeeded

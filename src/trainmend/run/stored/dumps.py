"""Reads the stacks that `inside/dumps.py` has had written."""

import contextlib
import linecache
import re
import signal
from pathlib import Path

from trainmend.lookout.places import place_at
from trainmend.observed import Place
from trainmend.run.records import Stack
from trainmend.sizes import MIB

_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)
_HEADER = re.compile(r"^(?:(?:Current t|T)hread 0x\w+.*|Stack) \(most recent call first\):$", re.MULTILINE)
_OURS = re.compile(r"[/\\]trainmend[/\\](?:frameworks|lookout|memory|run)[/\\]")  # wherever the job had us
_AT_SIGTERM = "Stack (most recent call first):"
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")


def read(path: Path, start: int = 0) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(start, path.stat().st_size - MIB))
                return file.read(MIB).decode(errors="replace")
    return ""


def threads_in(dump: str) -> tuple[Stack, ...]:
    """The main thread comes first."""
    stacks = [_stack(part) for part in _HEADER.split(dump)[1:]]
    return tuple(filter(None, reversed(stacks)))


def at_sigterm(dump: str) -> Stack | None:
    """None if there was no SIGTERM."""
    _, mark, rest = dump.rpartition(_AT_SIGTERM)
    return _stack(_HEADER.split(rest)[0]) if mark else None


def fatal_status(crash: str) -> int | None:
    said = crash.rpartition("Fatal Python error: ")[2]
    names = (name for words, name in _SIGNALS.items() if said.startswith(words))
    return next((-getattr(signal, name) for name in names if hasattr(signal, name)), None)


def source_of(file: str) -> list[str]:
    """A name in a record may be anything by now, such as a pipe."""
    with contextlib.suppress(OSError, ValueError):
        if Path(file).is_file() and Path(file).stat().st_size < 4 * MIB:
            return linecache.getlines(file)
    return []


def _stack(part: str) -> Stack:
    places = []
    for escaped, line, function in _FRAME.findall(part):
        file, function = (_ESCAPE.sub(_unescaped, text) for text in (escaped, function))
        if function == "_bootstrap" and file.endswith("process.py"):  # the rest is its parent's
            break
        if not _OURS.search(file):
            places.append((place_at if source_of(file) else Place)(file, int(line), function))
    return tuple(reversed(places))


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or escape[2] or escape[3], 16)).encode(errors="replace").decode()

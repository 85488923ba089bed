"""Lines of the user's code, as a person is shown them."""

import linecache
from contextlib import suppress
from pathlib import Path

from trainmend.language import Text
from trainmend.memory.recording import Line

_AT = Text(" at {place}", "（{place}）")


def file_of(line: Line) -> str:
    with suppress(ValueError, OSError):
        return str(Path(line.file).relative_to(Path.cwd()))
    return line.file


def code_of(line: Line) -> str | None:
    linecache.checkcache(line.file)
    return linecache.getline(line.file, line.number).strip() or None


def at(line: Line | None) -> Text:
    """The words that place something in a sentence; none if its line is not known."""
    return _AT.fill(place=f"{file_of(line)}:{line.number}") if line else Text("", "")

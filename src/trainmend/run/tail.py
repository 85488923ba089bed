"""A copy of the end of a stream, on disk, so that it survives whoever writes it."""

import contextlib
from pathlib import Path

from trainmend.sizes import MIB

STDERR_LOG = "stderr.log"
LIMIT = 16 * MIB


def append(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a full disk must cost the job nothing
        with path.open("ab") as file:
            file.write(data)
            full = file.tell() > LIMIT
        if full:
            path.replace(path.with_suffix(".older"))


def read(path: Path) -> bytes:
    return b"".join(part.read_bytes() for part in (path.with_suffix(".older"), path) if part.is_file())

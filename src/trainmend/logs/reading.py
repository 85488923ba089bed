"""Finds logs, and turns their bytes into blocks of text without ever holding a whole file."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainmend.errors import TrainmendError
from trainmend.language import Text

BLOCK_SIZE = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
# Not NUL, which a shared file system leaves in real logs, nor the backspaces and escapes of progress bars.
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
# A run's folder often holds its code and settings too, and an error message in a script is not an error.
_NOT_LOGS = frozenset({".py", ".pyc", ".sh", ".yaml", ".yml", ".toml", ".json", ".csv", ".html", ".md"})

_MISSING = Text("{name}: no such file or folder", "{name}：文件或目录不存在")
_UNREADABLE = Text("{name}: cannot read it ({reason})", "{name}：无法读取（{reason}）")
_BINARY = Text("{name}: this is a binary file, not a log", "{name}：这是二进制文件，不是日志")
_NO_LOGS = Text("{name}: this folder holds no logs", "{name}：该目录下没有日志")


class NotTextError(TrainmendError):
    """The file is binary."""


@dataclass(frozen=True)
class Log:
    """One log, under the name that evidence cites."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    path: Path | None = None
    from_folder: bool = False

    @classmethod
    def from_path(cls, path: Path, name: str | None = None, *, from_folder: bool = False) -> "Log":
        shown = name or os.fsencode(path).decode(errors="replace")
        return cls(shown, lambda: path.open("rb"), path, from_folder)

    @classmethod
    def from_text(cls, text: str, name: str = "<text>") -> "Log":
        return cls(name, lambda: io.BytesIO(text.encode(errors="replace")))

    @classmethod
    def from_stdin(cls) -> "Log":
        return cls("<stdin>", lambda: nullcontext(sys.stdin.buffer))

    def blocks(self) -> Iterator[str]:
        try:
            with self.open() as stream:
                for index, block in enumerate(_decode(_unpack(stream))):
                    if index == 0 and _is_binary(block[:8192]):
                        raise NotTextError(_BINARY.fill(name=self.name))
                    yield block
        except FileNotFoundError as error:
            raise TrainmendError(_MISSING.fill(name=self.name)) from error
        except (OSError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise TrainmendError(_UNREADABLE.fill(name=self.name, reason=reason)) from error


def find_logs(paths: Iterable[Path]) -> list[Log]:
    """The logs that these files and folders hold, each once."""
    logs: dict[Path, Log] = {}
    for path in paths:
        for log in _logs_in(path) if os.path.isdir(path) else [Log.from_path(path)]:  # noqa: PTH112
            logs.setdefault(Path(os.path.realpath(log.path or path)), log)
    return list(logs.values())


def _logs_in(folder: Path) -> list[Log]:
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix not in _NOT_LOGS
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]
    if not paths:
        raise TrainmendError(_NO_LOGS.fill(name=folder))
    return [Log.from_path(path, from_folder=True) for path in paths]


def _is_binary(sample: str) -> bool:
    visible = sample.replace("\0", "")
    return len(_NOT_TEXT.findall(visible)) > len(visible) / 10


def _unpack(stream: IO[bytes]) -> Iterator[bytes]:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    try:
        if buffered.peek(2).startswith(_GZIP_MAGIC):
            # A job that was killed leaves its archive unfinished. What it holds so far is still the log.
            with gzip.GzipFile(fileobj=buffered) as archive, suppress(EOFError):
                yield from iter(lambda: archive.read1(BLOCK_SIZE), b"")
        else:
            yield from iter(lambda: buffered.read(BLOCK_SIZE), b"")
    finally:
        if not buffered.closed:
            buffered.detach()  # the stream is the caller's to close, and may be stdin


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    """Decode in blocks that end between words, so that no character or colour code is cut in two."""
    pending = b""
    for chunk in _as_ascii_compatible(chunks):
        pending += chunk
        cut = max(pending.rfind(b"\n"), pending.rfind(b" ")) + 1 or len(pending)
        yield _decode_block(pending[:cut])
        pending = pending[cut:]
    yield _decode_block(pending)


def _as_ascii_compatible(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield first
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
    yield decoder.decode(first).encode()
    for chunk in chunks:
        yield decoder.decode(chunk).encode()


def _decode_block(block: bytes) -> str:
    # By the block, not the file: the first Chinese line may come after a gigabyte of ASCII.
    text = block.decode(errors="replace")
    errors = text.count("\ufffd")
    # GBK read as UTF-8 is mostly errors. UTF-8 with a stray byte is mostly not, and may pass for GBK.
    if errors and 2 * errors >= len(text) - len(text.encode("ascii", errors="ignore")):
        return block.decode("gb18030", errors="replace")
    return text

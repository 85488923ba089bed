"""Text in UTF-8, GBK or UTF-16, with any line ending. Bytes that fit none are kept, as lone surrogates."""

import codecs
import errno
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from math import inf
from typing import BinaryIO, TextIO

UNDECODED = re.compile("[\udc80-\udcff]")

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_CHUNK = 2**20
_LONGEST_PEEK = 2**22
_BLANK = re.compile(r"[\s,;\"\ufeff\x1a]*")


def open_text(path: str, most: float = inf) -> TextIO:
    """Line endings are left as they are. `most` is how many characters will be read. Raises OSError."""
    file = _open(path)
    encoding = _encoding(file, most)
    file.seek(0)
    return io.TextIOWrapper(file, encoding, _errors(encoding), newline="")


def read_text(path: str) -> str:
    """The same for a small file, at a third of the cost."""
    with _open(path) as file:
        data = file.read()
    encoding = _encoding(io.BytesIO(data))
    return data.decode(encoding, _errors(encoding))


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """Stripped, and without the blank ones: a spreadsheet saves those as separators."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not _BLANK.fullmatch(line):
                yield number, line.lstrip("\ufeff").strip()


def first_lines(path: str, count: int) -> list[str]:
    """For telling what a file is, which may be one endless line, or unreadable."""
    with suppress(OSError), open_text(path, _LONGEST_PEEK) as file:
        lines = io.StringIO(file.read(_LONGEST_PEEK), newline=None)
        return list(islice((line.strip() for line in lines if not _BLANK.fullmatch(line)), count))
    return []


def _open(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe would block, and a device never end
        raise OSError(errno.EINVAL, "not a regular file", path)
    return open(path, "rb")


def _errors(encoding: str) -> str:
    return "replace" if encoding.startswith("utf-16") else "surrogateescape"


def _encoding(file: BinaryIO, most: float = inf) -> str:
    """By the first megabyte that is not ASCII. One corrupt line does not make a UTF-8 file GBK."""
    chunk = file.read(_CHUNK)
    for mark, encoding in _MARKS.items():
        if chunk.startswith(mark):
            return encoding
    while chunk.isascii():
        if file.tell() >= most or not (chunk := file.read(_CHUNK)):
            return "utf-8"
    text = (chunk := chunk + file.read(_CHUNK)).decode("utf-8", "replace")
    faults = text.count("\ufffd")
    if 5 * faults <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    return "gb18030" if 2 * chunk.decode("gb18030", "replace").count("\ufffd") < faults else "utf-8"

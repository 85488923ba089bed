"""PNG: every chunk's checksum, which libpng tests and Pillow does not, and a quick proof of a plain file."""

import struct
from typing import NamedTuple

from trainmend.datasets.images.checksums import fingerprint, zlib
from trainmend.datasets.images.picture import FlawedError, Picture, refuse_too_large

MAGIC = b"\x89PNG\r\n\x1a\n"

_PLAIN_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sRGB", b"tEXt", b"tIME"}
_COLOURS = {0: ("grey", 1), 2: ("RGB", 3), 3: ("palette", 1), 4: ("grey with alpha", 2), 6: ("RGBA", 4)}
_LAST_FILTER = 4
_MOST_INFLATED = 2**28


class Verified(NamedTuple):
    picture: Picture
    is_proven: bool  # if not, a decoder has the last word


def verify(data: bytes, most_pixels: int) -> Verified:
    chunks = _chunks(data)
    header = b"".join(chunks.get(b"IHDR", ()))
    if len(header) != 13 or header[9] not in _COLOURS or not data.startswith(b"IHDR", 12):
        raise FlawedError("damaged", "bad IHDR chunk")
    width, height, depth, colour, *methods = struct.unpack(">II5B", header)
    refuse_too_large(width, height, most_pixels)
    mode, channels = _COLOURS[colour]
    coded = b"".join([*chunks.get(b"PLTE", ()), *chunks.get(b"IDAT", ())])
    picture = Picture(
        width, height, f"16-bit {mode}" if depth == 16 else mode, 1, fingerprint(coded, width, height)
    )
    is_plain = depth in (8, 16) and mode != "palette" and not any(methods) and chunks.keys() <= _PLAIN_CHUNKS
    return Verified(picture, is_plain and _inflates(coded, width * channels * depth // 8, height))


def _chunks(data: bytes) -> dict[bytes, list[memoryview]]:
    chunks: dict[bytes, list[memoryview]] = {}
    view, at = memoryview(data), len(MAGIC)
    while b"IEND" not in chunks:
        name, end = data[at + 4 : at + 8], at + 8 + int.from_bytes(data[at : at + 4], "big")
        if end + 4 > len(data):
            raise FlawedError("damaged" if data[-8:-4] == b"IEND" else "truncated", "incomplete PNG chunk")
        if zlib.crc32(view[at + 4 : end]) != int.from_bytes(data[end : end + 4], "big"):
            raise FlawedError("damaged", f"CRC error in chunk {repr(name)[1:]}")
        chunks.setdefault(name, []).append(view[at + 8 : end])
        at = end + 4
    return chunks


def _inflates(coded: bytes, row: int, rows: int) -> bool:
    """Undoing the filters cannot fail, so rows of the right length, each with a known filter, decode."""
    size = (row + 1) * rows
    if not row or not 0 < size <= _MOST_INFLATED:
        return False
    inflater = zlib.decompressobj()
    try:
        filtered = inflater.decompress(coded, size + 1)
    except zlib.error as error:
        raise FlawedError("damaged", str(error)) from None
    if len(filtered) < size:
        raise FlawedError("truncated", "not enough image data")
    return inflater.eof and len(filtered) == size and max(filtered[:: row + 1]) <= _LAST_FILTER

"""JPEG, by libjpeg-turbo with its warnings as errors.

Damage shows in the entropy coding, all of which is read. The pixels are not wanted, so it makes only a grey
picture at an eighth of the size, which skips the inverse DCT, the upsampling and the colour conversion.
"""

import re
import struct

from trainmend.datasets.images.checksums import fingerprint
from trainmend.datasets.images.picture import ORIENTATION_TAG, FlawedError, Picture, refuse_too_large

MAGIC = b"\xff\xd8\xff"

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN, _EXIF, _FILL = 0xDA, 0xE1, 0xFF
_MODES = {1: "grey", 3: "RGB", 4: "CMYK"}
_SOUND_BUT_RARE = re.compile("subsampling|precision|lossless|color ?space|color conversion", re.IGNORECASE)


def decode(data: bytes, most_pixels: int) -> Picture | None:
    """None for a kind of JPEG that this decoder does not take."""
    from simplejpeg import decode_jpeg

    picture = _from_header(data)
    if picture is None:
        return None
    refuse_too_large(picture.width, picture.height, most_pixels)
    try:
        decode_jpeg(data, "CMYK" if picture.mode == "CMYK" else "GRAY", True, True, 1, 1, strict=True)
    except ValueError as error:
        if _SOUND_BUT_RARE.search(str(error)):
            return None
        is_cut = "Premature end of JPEG file" in str(error) and not data.endswith(b"\xff\xd9")
        raise FlawedError("truncated" if is_cut else "damaged", str(error)) from None
    return picture


def _from_header(data: bytes) -> Picture | None:
    width = height = channels = orientation = 0
    at = 2
    try:
        while (at := data.index(0xFF, at)) and (marker := data[at + 1]) != _SCAN:
            if marker in (0, _FILL):
                at += 1
                continue
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in _FRAMES:
                height, width, channels = struct.unpack_from(">HHB", data, at + 5)
            elif marker == _EXIF and not orientation and data.startswith(b"Exif\0\0", at + 4):
                orientation = _orientation(data[at + 10 : end])
            at = end
    except (IndexError, ValueError, struct.error):
        return None
    if channels not in _MODES:
        return None
    coded = memoryview(data)[at:]
    return Picture(width, height, _MODES[channels], orientation or 1, fingerprint(coded, width, height))


def _orientation(exif: bytes) -> int:
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, value = struct.unpack_from(order + "H6xH", exif, entry)
            if tag == ORIENTATION_TAG:
                return int(value)
    except struct.error:
        pass  # loaders ignore broken metadata too
    return 1

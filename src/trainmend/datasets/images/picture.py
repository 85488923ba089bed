"""What decoding one file tells."""

from importlib.util import find_spec
from typing import Literal, NamedTuple

Flaw = Literal["missing", "empty", "truncated", "damaged", "web-page", "no-image", "too-large", "unopened"]

MOST_PIXELS = 178_956_970  # beyond which Pillow refuses an image, and so would the job
ORIENTATION_TAG = 0x0112  # in EXIF
HAS_JPEG_DECODER = find_spec("simplejpeg") is not None


class Picture(NamedTuple):
    width: int = 0
    height: int = 0
    mode: str = ""  # such as RGB, grey or 16-bit grey; empty if the file was not decoded
    orientation: int = 1  # EXIF's
    fingerprint: int = 0  # of the coded pixels, whatever the metadata
    values: tuple[int, ...] | None = None  # a mask's, unless it is in colour or lossy
    flaw: Flaw | None = None
    detail: str = ""  # the decoder's or the system's own words

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def is_on_its_side(self) -> bool:
        """Whether a loader that obeys EXIF gets another size than one that ignores it."""
        return 5 <= self.orientation <= 8 and self.width != self.height


class Thumbnail(NamedTuple):
    jpeg: bytes
    width: int  # of the original
    height: int


class FlawedError(Exception):
    def __init__(self, flaw: Flaw, detail: str = "") -> None:
        super().__init__(flaw, detail)
        self.picture = Picture(flaw=flaw, detail=detail)


def refuse_too_large(width: int, height: int, most_pixels: int) -> None:
    if width * height > most_pixels:
        raise FlawedError("too-large", f"{width} x {height}")

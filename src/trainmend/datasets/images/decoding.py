"""From a path to a `Picture`: by the file's content, as loaders go, and never by its name."""

import os
import re
import stat
from importlib import import_module

from trainmend.datasets.images import jpeg, png
from trainmend.datasets.images.picture import HAS_JPEG_DECODER, FlawedError, Picture, Thumbnail

_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)  # a pipe must not block us
_MOST_BYTES_A_PIXEL = 8
_LARGE_FILE = 2**26
_HEAD = 512
_WEB_PAGE = re.compile(rb"(?i)<(!doctype|html|head|body|script|meta|title|div|h1|error|\?xml|!--)")
_IMAGE_MAGIC = (jpeg.MAGIC[:2], png.MAGIC[:4], b"GIF8", b"II*\0", b"MM\0*", b"RIFF", b"BM")


def prepare() -> None:
    if HAS_JPEG_DECODER:
        import_module("simplejpeg")


def inspect(path: str, most_pixels: int, is_mask: bool) -> Picture:
    try:
        return _decode(_read(path, most_pixels), most_pixels, is_mask)
    except FlawedError as flawed:
        return flawed.picture
    except MemoryError:
        return Picture(flaw="unopened", detail="out of memory")


def look_for(path: str) -> Picture:
    """For a sample that is no image, such as a sound or an array."""
    try:
        return Picture() if os.stat(path).st_size else Picture(flaw="empty")
    except (OSError, ValueError) as error:
        return _unopened(error).picture


def thumbnail(path: str, most_pixels: int, turn: bool, is_mask: bool = False) -> Thumbnail | None:
    from trainmend.datasets.images import pillow

    try:
        return pillow.thumbnail(_read(path, most_pixels), most_pixels, turn, is_mask)
    except FlawedError:
        return None


def _read(path: str, most_pixels: int) -> bytes:
    """In four system calls, where a file object would make eight."""
    try:
        file = os.open(path, _READ)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise FlawedError("unopened", "not a regular file")
            if status.st_size > max(_LARGE_FILE, most_pixels * _MOST_BYTES_A_PIXEL):
                raise FlawedError("too-large", f"{status.st_size:,} bytes")
            data = os.read(file, status.st_size)
            while len(data) < status.st_size and (more := os.read(file, status.st_size - len(data))):
                data += more
            return data
        finally:
            os.close(file)
    except (OSError, ValueError) as error:
        raise _unopened(error) from None


def _unopened(error: OSError | ValueError) -> FlawedError:
    if isinstance(error, FileNotFoundError | NotADirectoryError | ValueError):
        return FlawedError("missing")
    return FlawedError("unopened", error.strerror or str(error))


def _decode(data: bytes, most_pixels: int, is_mask: bool) -> Picture:
    if not data:
        raise FlawedError("empty")
    if data.startswith(jpeg.MAGIC) and HAS_JPEG_DECODER and (picture := jpeg.decode(data, most_pixels)):
        return picture
    verified = png.verify(data, most_pixels) if data.startswith(png.MAGIC) else None
    if verified and verified.is_proven and not is_mask:
        return verified.picture
    picture = _by_pillow(data, most_pixels, is_mask)
    if verified:  # Pillow reads 16-bit colour as 8-bit, and OpenCV may not
        return verified.picture._replace(orientation=picture.orientation, values=picture.values)
    return picture


def _by_pillow(data: bytes, most_pixels: int, is_mask: bool) -> Picture:
    from trainmend.datasets.images import pillow

    try:
        return pillow.decode(data, most_pixels, is_mask)
    except FlawedError as flawed:
        if flawed.picture.flaw != "no-image":
            raise
    if picture := pillow.many_banded(data, most_pixels):
        return picture
    if data.startswith(_IMAGE_MAGIC):
        raise FlawedError("damaged", "its header cannot be read")
    is_page = _WEB_PAGE.search(data[:_HEAD].replace(b"\0", b""))
    raise FlawedError("web-page" if is_page else "no-image", repr(data[:40].strip())[1:])

"""Every other format, masks' values and thumbnails, by Pillow. Importing this changes Pillow's settings."""

import io
import re
import warnings

from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from trainmend.datasets.images.checksums import fingerprint
from trainmend.datasets.images.picture import (
    ORIENTATION_TAG,
    FlawedError,
    Picture,
    Thumbnail,
    refuse_too_large,
)

Image.MAX_IMAGE_PIXELS = None  # the caller's limit holds instead
Image.init()

# Pillow opens more, but hands some of those to other programs.
_FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "ICO")
    if name in Image.OPEN
]
_MODES = {
    "1": "1-bit",
    "L": "grey",
    "LA": "grey with alpha",
    "P": "palette",
    "I": "32-bit grey",
    "F": "float",
}
_STRIPS_OR_TILES = ((273, 279), (324, 325))  # the tags of their offsets and lengths
_GREYS = 1  # the photometric interpretation of bands that are no colours
_THUMBNAIL = 320
_CUT_SHORT = re.compile("truncated|not enough", re.IGNORECASE)
_ONLY_METADATA = re.compile("exif|metadata|MPO|APNG", re.IGNORECASE)


def decode(data: bytes, most_pixels: int, is_mask: bool) -> Picture:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        try:
            image = _open(data, most_pixels)
            image.load()
        except FlawedError:
            raise
        except UnidentifiedImageError:
            raise FlawedError("no-image") from None
        except Exception as error:  # its plug-ins raise a dozen types
            said = str(error) or type(error).__name__
            raise FlawedError("truncated" if _CUT_SHORT.search(said) else "damaged", said) from None
    for warning in warned:
        if warning.category is UserWarning and not _ONLY_METADATA.search(str(warning.message)):
            raise FlawedError("damaged", str(warning.message).strip())
    mode = "16-bit grey" if image.mode.startswith("I;16") else _MODES.get(image.mode, image.mode)
    values = _values(image) if is_mask else None
    return Picture(*image.size, mode, _orientation(image), fingerprint(data, *image.size), values)


def many_banded(data: bytes, most_pixels: int) -> Picture | None:
    """A TIFF whose pixels Pillow has no mode for, as in remote sensing. Its strips must be all there."""
    file = io.BytesIO(data)
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if data[2:3] == b"+" else 8))
        file.seek(tags.next or 0)
        tags.load(file)
        width, height = int(tags[TiffImagePlugin.IMAGEWIDTH]), int(tags[TiffImagePlugin.IMAGELENGTH])
        starts, lengths = next((tags[at], tags[length]) for at, length in _STRIPS_OR_TILES if at in tags)
        end = max(start + length for start, length in zip(starts, lengths, strict=True))
        bands, bits = (
            int(tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)),
            max(tags[TiffImagePlugin.BITSPERSAMPLE]),
        )
    except Exception:  # it is no TIFF, or not a sound one
        return None
    is_plain = bits == 8 and (bands == 1 or tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) != _GREYS)
    if is_plain or bits not in (8, 16, 32, 64):  # Pillow knows the first, so it has refused it for a reason
        return None
    refuse_too_large(width, height, most_pixels)
    if end > len(data):
        raise FlawedError("truncated", f"{end - len(data):,} bytes of pixels are missing")
    return Picture(width, height, f"{bands}-band {bits}-bit", 1, fingerprint(data, width, height))


def thumbnail(data: bytes, most_pixels: int, turn: bool, is_mask: bool) -> Thumbnail | None:
    """As much of the image as can be decoded. `turn` applies its EXIF rotation."""
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        image: Image.Image = _open(data, most_pixels)
        width, height = image.size
        image.draft("RGB", (_THUMBNAIL, _THUMBNAIL))
        if turn:
            image, width, height = ImageOps.exif_transpose(image), height, width
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value * (1 / 256))
        image = image.convert("RGB")
        if is_mask:  # its values are a few steps from black
            image = ImageOps.autocontrast(image)
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        image.save(small := io.BytesIO(), "JPEG", quality=70, comment=b"")
    except Exception:  # the finding says why
        return None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False
    return Thumbnail(small.getvalue(), width, height)


def _open(data: bytes, most_pixels: int) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    refuse_too_large(*image.size, most_pixels)
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ORIENTATION_TAG, 1))
    except Exception:  # loaders ignore broken metadata too
        return 1


def _values(mask: Image.Image) -> tuple[int, ...] | None:
    if mask.format in ("JPEG", "MPO") or mask.mode == "F":
        return None
    if mask.mode == "1" or mask.mode.startswith("I;16"):
        mask = mask.convert("I")
    values = set()
    for _, colour in mask.getcolors(2**16) or [(0, (0, 1, 2))]:
        bands = colour if isinstance(colour, tuple) else (colour,)
        if len(bands) >= 3 and len(set(bands[:3])) > 1:
            return None
        values.add(int(bands[0]))
    return tuple(sorted(values))

"""Sizes in bytes, as people write and read them."""

import math
import re

KIB, MIB, GIB, TIB = (1 << shift for shift in (10, 20, 30, 40))
_UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) ?(?:([kmgt])i?)?(?:b|bytes?)?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Read "16GB", "1.5 GiB", "512m" or a count of bytes. GB is 2^30, as on a card's box."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"not a size: {text!r}")
    return int(float(match[1]) * _UNITS[(match[2] or "").lower()])


def format_size(size: float) -> str:
    """Write a size for a sentence: "512 MiB", "15.78 GiB"."""
    for name, unit, digits in (("TiB", TIB, 2), ("GiB", GIB, 2), ("MiB", MIB, 1), ("KiB", KIB, 1)):
        if size >= unit:
            return f"{round(size / unit, digits):g} {name}"
    return f"{size:.0f} B"


def size_argument(size: int) -> str:
    """Write a size for `--memory`, rounded up so that it is never less than `size`."""
    if size >= 10 * GIB:
        return f"{math.ceil(size * 10 / GIB) / 10:g}GB"
    return f"{math.ceil(size / MIB)}MB"

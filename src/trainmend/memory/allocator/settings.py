"""The options of PYTORCH_ALLOC_CONF that change sizes, and the rounding that follows from them."""

import contextlib
import re
from dataclasses import dataclass

from trainmend.sizes import MIB

UNLIMITED = 1 << 62
GRAIN = 512  # every block is a multiple of this
SMALL = MIB  # the largest request that the small pool serves
SMALL_SEGMENT = 2 * MIB
_OWN_SEGMENT = 10 * MIB  # from this size up, a request has a segment cut to measure
_INTERVALS = 16  # `roundup_power2_divisions` has a value for each doubling from 1 MiB
_OPTION = re.compile(r"(\w+):(\[[^\]]*\]|[^,]*)")


@dataclass
class Settings:
    expandable: bool = False
    max_split: int = UNLIMITED
    non_split_rounding: int = 20 * MIB  # the most that is wasted in a block too large to split
    large_segment: int = 20 * MIB
    collection_threshold: float = 0.0
    divisions: tuple[int, ...] = ()

    def rounded(self, size: int) -> int:
        if self.divisions:
            power = size.bit_length() - 1
            divisions = self.divisions[min(max(power - 20, 0), _INTERVALS - 1)]
            if divisions > 1 and size > GRAIN * divisions:
                return round_up(size, (1 << power) // divisions)
        return round_up(size, GRAIN)

    def segment_for(self, size: int) -> int:
        if size <= SMALL:
            return SMALL_SEGMENT
        return self.large_segment if size < _OWN_SEGMENT else round_up(size, 2 * MIB)


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def parse_settings(text: str) -> Settings:
    """Options that are unknown or malformed are passed over: PyTorch itself reports those."""
    settings = Settings()
    for name, value in _OPTION.findall(text.replace(" ", "")):
        with contextlib.suppress(ValueError):
            if name == "expandable_segments":
                settings.expandable = value == "True"
            elif name == "max_split_size_mb":
                settings.max_split = max(int(value), 20) * MIB
            elif name == "max_non_split_rounding_mb":
                settings.non_split_rounding = max(int(value), 20) * MIB
            elif name == "large_segment_size_mb":
                settings.large_segment = max(int(value) * MIB, _OWN_SEGMENT)
            elif name == "garbage_collection_threshold":
                settings.collection_threshold = float(value)
            elif name == "roundup_power2_divisions":
                settings.divisions = _divisions(value)
    return settings


def _divisions(value: str) -> tuple[int, ...]:
    """One number for all sizes, or "[256:1,1024:4,>:8]", whose keys are MiB."""
    if not value.startswith("["):
        return (int(value),) * _INTERVALS
    table = [0] * _INTERVALS
    last = None
    for entry in value.strip("[]").split(","):
        key, count = entry.split(":")
        if key == ">":
            first = 0 if last is None else last + 1
            table[first:] = [int(count)] * (_INTERVALS - first)
        else:
            index = min(max(int(key).bit_length() - 1, 0), _INTERVALS - 1)
            first = 0 if last is None else index  # the first entry covers all smaller sizes too
            table[first : index + 1] = [int(count)] * (index + 1 - first)
            last = index
    return tuple(table)

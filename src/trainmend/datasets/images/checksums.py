"""CRC-32 and inflation: by ISA-L where it is installed, which is several times faster than zlib."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zlib
else:
    try:
        from isal import isal_zlib as zlib
    except ImportError:
        import zlib

__all__ = ["fingerprint", "zlib"]


def fingerprint(coded: bytes | memoryview, width: int, height: int) -> int:
    return hash((zlib.crc32(coded), len(coded), width, height))

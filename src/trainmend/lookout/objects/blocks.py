"""The memory behind an object, whichever library it comes from."""

import sys
from collections.abc import Mapping
from typing import Any

from trainmend.lookout.objects import inert
from trainmend.lookout.objects.arrays import describe, library_of
from trainmend.lookout.objects.library import HOST, Block, Library

_BYTES_A_PIXEL = {"1": 1, "L": 1, "P": 1, "I;16": 2}  # Pillow stores the other modes in four


def block_of(thing: Any, libraries: Mapping[str, Library]) -> Block | None:
    name = library_of(thing) or ""
    if name in libraries:
        return libraries[name].block_of(thing)
    if name == "numpy":
        return _behind_array(thing, libraries)
    if name == "PIL":
        return _behind_image(thing)
    if type(thing) in (bytes, bytearray, str):
        return Block(HOST, id(thing), sys.getsizeof(thing), (len(thing),), type(thing).__name__)
    return None


def _behind_array(array: Any, libraries: Mapping[str, Library]) -> Block | None:
    plain = vars(sys.modules["numpy"].ndarray)
    size = plain["nbytes"].__get__(array)
    if (base := plain["base"].__get__(array)) is not None:
        if inert.title_of(type(base))[1] in ("mmap", "memoryview"):  # a file's pages are only lent
            return None
        if block := block_of(base, libraries):
            return block._replace(is_whole=size == block.size)
    if not (seen := describe("", array)):
        return None
    return Block(HOST, plain["__array_interface__"].__get__(array)["data"][0], size, seen.shape, seen.dtype)


def _behind_image(image: Any) -> Block | None:
    own = inert.own_attributes(image)
    if (own.get("_im") is None and own.get("im") is None) or not (seen := describe("", image)):
        return None  # it has been opened, but not read
    size = seen.shape[0] * seen.shape[1] * _BYTES_A_PIXEL.get(seen.dtype.removeprefix("PIL "), 4)
    return Block(HOST, id(image), size, seen.shape, seen.dtype)

"""Saving and loading without the data: a dry run's checkpoints keep their shapes, and take no room."""

import contextlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.standin import pickling
from trainmend.frameworks.torch.standin.device import CARD, HOST
from trainmend.frameworks.torch.standin.ledger import memory_of

_MARK = b"trainmend dry checkpoint\n"


@contextlib.contextmanager
def _opened(file: Any, mode: str) -> Iterator[IO[bytes]]:
    if isinstance(file, (str, os.PathLike)):
        with Path(file).open(mode) as stream:
            yield stream
    else:
        yield file


def _goes_to_card(map_location: Any, was_on_card: bool) -> bool:
    if isinstance(map_location, dict):
        map_location = map_location.get("cuda:0" if was_on_card else "cpu")
    if map_location is None:
        return was_on_card
    return not callable(map_location) and torch.device(map_location).type in ("cuda", CARD.type)


def install(readable: Callable[[str], str]) -> None:
    real_save, real_load = torch.save, torch.load

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, io.BytesIO) and isinstance(obj, torch.storage.TypedStorage | torch.UntypedStorage):
            return real_save(obj, f, *args, **kwargs)  # a real tensor is being pickled
        with _opened(f, "wb") as stream:
            stream.write(_MARK)
            pickling.dump(obj, stream)
        return None

    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        with _opened(f, "rb") as stream:
            start = stream.tell()
            if stream.read(len(_MARK)) == _MARK:
                return pickling.load(stream, lambda was_on_card, _: _goes_to_card(map_location, was_on_card))
            stream.seek(start)
            if stream is not f and zipfile.is_zipfile(stream):
                f, kwargs["mmap"] = readable(os.fspath(f)), True  # so that weights are never read
        if map_location in ("meta", torch.device("meta")):
            return real_load(f, map_location, *args, **kwargs)
        return _load_in_place(lambda where: real_load(f, where, *args, **kwargs), map_location)

    for module in (torch, torch.serialization):
        vars(module).update(save=save, load=load)


def _load_in_place(load: Callable[[Any], Any], map_location: Any) -> Any:
    """Load to the host, then move to the card what would have been put there."""
    for_the_card: set[int] = set()

    def to_host(storage: Any, location: str) -> Any:
        if _goes_to_card(map_location, location.startswith("cuda")):
            for_the_card.add(storage.data_ptr())
        return storage

    moved: dict[int, Tensor] = {}

    def move(value: Any) -> Any:
        if isinstance(value, Tensor) and value.device == HOST and value.layout is torch.strided:
            if value.untyped_storage().data_ptr() not in for_the_card:
                return value
            if id(value) not in moved:
                moved[id(value)] = value.detach().to(CARD).requires_grad_(value.requires_grad)
            return moved[id(value)]
        if isinstance(value, torch.nn.Module):
            return value._apply(move)
        if isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = move(value[key])
        return tuple(map(move, value)) if type(value) is tuple else value

    loaded = load(to_host)
    return move(loaded) if for_the_card else loaded


def adapt_safetensors() -> None:
    """Its writer reads tensors by their address."""
    module: Any = sys.modules["safetensors.torch"]
    real_save = module.save_file
    codes = {dtype: code for code, dtype in module._TYPES.items()}

    def save_file(tensors: dict[str, Tensor], filename: Any, metadata: dict[str, str] | None = None) -> None:
        if not any(map(memory_of, tensors.values())):
            return real_save(tensors, filename, metadata)  # type: ignore[no-any-return]
        header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
        end = 0
        for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
            start, end = end, end + tensor.nbytes
            header[name] = {
                "dtype": codes[tensor.dtype],
                "shape": list(tensor.shape),
                "data_offsets": [start, end],
            }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with Path(filename).open("wb") as stream:
            stream.write(len(text).to_bytes(8, "little") + text)
            stream.truncate(stream.tell() + end)  # a hole, on most file systems
        return None

    module.save_file = save_file

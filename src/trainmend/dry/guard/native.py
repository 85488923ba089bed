"""Libraries that open files in native code, and which of their arguments is the path.

NumPy, Pillow, pandas's text formats, TensorBoard, ONNX and `torch.distributed.checkpoint` open theirs
through Python, and need no row here.
"""

import os
import re
import stat
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote

from trainmend.dry.guard import real
from trainmend.dry.guard.overlay import LARGE, Overlay
from trainmend.dry.guard.patching import Call, Libraries


class Use(Enum):
    READ = auto()
    WRITE = auto()
    UPDATE = auto()
    FOLDER = auto()


READ, WRITE, UPDATE, FOLDER = Use


class Opening(NamedTuple):
    module: str
    attributes: str
    position: int  # `self` counts
    keyword: str
    use: Use | Callable[[Call], Use]


def _by_mode(position: int) -> Callable[[Call], Use]:
    def use(call: Call) -> Use:
        mode = call.get(position, "mode") or "r"
        return {"r": READ, "rb": READ, "w": WRITE, "wb": WRITE}.get(mode, UPDATE)

    return use


def _if_shared(call: Call) -> Use:
    return UPDATE if call.get(1, "shared") else READ


def _lmdb(call: Call) -> Use:
    if call.get(3, "readonly"):
        call.set(13, "lock", False)  # even a reader writes to the lock file
        return READ
    return FOLDER if call.get(2, "subdir", True) else UPDATE


_OPENINGS = (
    Opening("torch", "_C.PyTorchFileWriter.__init__", 1, "", WRITE),
    Opening("torch", "_C.PyTorchFileReader.__init__", 1, "", READ),
    Opening("torch", "_C.ScriptModule.save _C.ScriptFunction.save", 1, "filename", WRITE),
    Opening("torch", "_C.ScriptModule._save_for_mobile", 1, "filename", WRITE),
    Opening("torch", "_C.import_ir_module", 1, "", READ),
    Opening("torch", "from_file UntypedStorage.from_file", 0, "filename", _if_shared),
    Opening("torch", "profiler.profile.export_chrome_trace", 1, "path", WRITE),
    Opening("torch", "autograd.profiler.profile.export_chrome_trace", 1, "path", WRITE),
    Opening("torch", "distributed.FileStore.__init__", 1, "file_name", UPDATE),
    Opening("torchvision.io.image", "write_file", 0, "filename", WRITE),
    Opening("torchvision.io.image", "read_file", 0, "path", READ),
    Opening("torchvision.io.video", "write_video", 0, "filename", WRITE),
    Opening("torchaudio", "save", 0, "uri", WRITE),
    Opening("torchaudio", "load", 0, "uri", READ),
    Opening("safetensors", "serialize_file", 1, "filename", WRITE),
    Opening("safetensors", "safe_open", 0, "filename", READ),
    Opening("tokenizers", "Tokenizer.save", 1, "path", WRITE),
    Opening("tokenizers", "Tokenizer.from_file", 0, "path", READ),
    Opening("sentencepiece", "SentencePieceProcessor.LoadFromFile", 1, "arg", READ),
    Opening("h5py", "File.__init__", 1, "name", _by_mode(2)),
    Opening("h5py", "is_hdf5", 0, "fname", READ),
    Opening("tables.file", "File.__init__", 1, "filename", _by_mode(2)),
    Opening("soundfile", "SoundFile.__init__", 1, "file", _by_mode(2)),
    Opening("lmdb", "open Environment", 0, "path", _lmdb),
    Opening("cv2", "VideoWriter.open", 1, "filename", WRITE),
    Opening("cv2", "VideoCapture.open", 1, "filename", READ),
    Opening("cv2", "imwrite imwritemulti VideoWriter", 0, "filename", WRITE),
    Opening("cv2", "imread imreadmulti VideoCapture", 0, "filename", READ),
    Opening("onnxruntime", "InferenceSession.__init__", 1, "path_or_bytes", READ),
    Opening("pyarrow", "OSFile memory_map", 0, "path", _by_mode(1)),
    Opening("pyarrow", "create_memory_map", 0, "path", WRITE),
    Opening("pyarrow", "output_stream", 0, "source", WRITE),
    Opening("pyarrow", "input_stream", 0, "source", READ),
    Opening(
        "pyarrow.ipc", "RecordBatchFileWriter.__init__ RecordBatchStreamWriter.__init__", 1, "sink", WRITE
    ),
    Opening(
        "pyarrow.ipc", "RecordBatchFileReader.__init__ RecordBatchStreamReader.__init__", 1, "source", READ
    ),
    Opening("pyarrow.csv", "write_csv", 1, "output_file", WRITE),
    Opening("pyarrow.csv", "read_csv open_csv", 0, "input_file", READ),
    Opening("pyarrow.json", "read_json", 0, "input_file", READ),
    Opening("pyarrow.feather", "write_feather", 1, "dest", WRITE),
    Opening("pyarrow.feather", "read_table", 0, "source", READ),
    Opening("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", WRITE),
    Opening("pyarrow.parquet.core", "ParquetFile.__init__", 1, "source", READ),
    Opening("pyarrow.parquet.core", "read_table", 0, "source", READ),
    Opening("pyarrow.dataset", "write_dataset", 1, "base_dir", FOLDER),
)

_SQLITE_LOGS = ("-wal", "-journal")
_REMOTE = re.compile(r"(?!file:)\w\w+://[^/]*")


class Native:
    def __init__(self, overlay: Overlay, refuse: Callable[[str], NoReturn]) -> None:
        self._overlay = overlay
        self._view = overlay.view
        self._refuse = refuse

    def install(self, libraries: Libraries) -> None:
        for opening in _OPENINGS:
            for attribute in opening.attributes.split():
                libraries.patch(opening.module, attribute, partial(self._open, opening))
        libraries.patch("numpy", "memmap.__new__", self._memmap)
        for module in ("sqlite3", "sqlite3.dbapi2"):
            libraries.patch(module, "connect", self._connect)

    def writable(self, path: Any, keep: bool) -> str:
        with self._view.ledger.locked():
            flags = os.O_WRONLY | os.O_CREAT | (0 if keep else os.O_TRUNC)
            return self._overlay.open(self._view.find(path), flags)

    def _open(self, opening: Opening, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        path = call.get(opening.position, opening.keyword)
        if isinstance(path, str | os.PathLike):
            use = opening.use if isinstance(opening.use, Use) else opening.use(call)
            name = os.fsdecode(path)
            if (location := self._locate(name, use)) != name:
                call.set(opening.position, opening.keyword, location)
        return call.make(original)

    def _locate(self, path: str, use: Use) -> str:
        if use is READ:
            return self._view.readable(path)
        if remote := _REMOTE.match(path):
            self._refuse(remote[0])
        path = os.path.expanduser(path.removeprefix("file://"))
        try:
            if use is not FOLDER:
                return self.writable(path, keep=use is UPDATE)
            with self._view.ledger.locked():
                return self._overlay.own_folder(self._view.find(path))
        except OSError:
            # Nothing can be made below a file, so the library fails, and in its own way.
            return os.path.join(os.devnull, os.path.basename(path))

    def _memmap(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Datasets are mapped in the default mode, r+, and only read. Private pages spare the copy."""
        call = Call(args, kwargs)
        path = call.get(1, "filename")
        if call.get(3, "mode", "r+") in ("r+", "readwrite") and isinstance(path, str | os.PathLike):
            location = self._view.find(path).location
            status = real.status(location)
            if (
                status
                and stat.S_ISREG(status.st_mode)
                and status.st_size > LARGE
                and not self._view.ours(location)
            ):
                call.set(3, "mode", "c")
        return call.make(original)

    def _connect(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        name = os.fsdecode(call.get(0, "database"))
        if name.startswith("file:"):
            path, _, query = name.removeprefix("file:").partition("?")
            if path not in ("", ":memory:") and "mode=memory" not in query:
                call.set(0, "database", self._uri(unquote(path), query))
                call.set(7, "uri", True)
        elif name not in ("", ":memory:"):
            call.set(0, "database", self._database(name))
        return call.make(original)

    def _uri(self, path: str, query: str) -> str:
        location = self._view.readable(path)
        at_rest = not any(real.status(location + suffix) for suffix in _SQLITE_LOGS)
        if "mode=ro" in query and at_rest and not self._view.ours(location):
            return f"file:{quote(location)}?{query}&immutable=1"  # makes no files beside it, so needs no copy
        return f"file:{quote(self._database(path))}?{query}"

    def _database(self, path: str) -> str:
        """A copy even for a reader, which may replay the log of changes that lies beside the file."""
        with self._view.ledger.locked():
            try:
                place = self._view.find(path)
                if self._view.ours(place.location):
                    return place.location
                if not real.status(place.location):
                    return self._overlay.create(place)
                copy = self._overlay.copy(place, keep=True)
            except OSError:
                return self._view.gone + ".db"
            for suffix in _SQLITE_LOGS:
                if real.status(place.location + suffix):
                    with (
                        real.open(place.location + suffix, "rb") as log,
                        real.open(copy + suffix, "wb") as out,
                    ):
                        out.writelines(log)
            return copy

"""Watches the job's imports: which frameworks arrive, and how much memory its libraries take."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from trainmend.lookout.places import without_our_frames
from trainmend.memory import resident


class AfterImport:
    """A finder for `sys.meta_path` that finds nothing of its own, and calls back once a module has run."""

    def __init__(self, after_import: Mapping[str, Callable[[], None]]) -> None:
        self.around: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {}
        self._after_import = after_import
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._after_import or name in self._finding:
            return None
        self._finding.add(name)  # another finder of this kind would ask us in turn
        try:
            others = (finder for finder in sys.meta_path if finder is not self and _can_find(finder))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            self._follow(spec.loader, name)
        return spec

    def _follow(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            is_awaited = module.__name__ == name  # one loader may serve many modules
            try:
                with self.around[name]() if is_awaited and name in self.around else contextlib.nullcontext():
                    execute(module)
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                raise
            if is_awaited:
                self._imported(name)

        loader.exec_module = exec_module

    def _imported(self, name: str) -> None:
        self._after_import[name]()


def _can_find(finder: object) -> bool:
    return hasattr(finder, "find_spec")  # Python before 3.12 also accepts an older kind


class ImportWatcher(AfterImport):
    """Also keeps count of the memory that imports take."""

    def __init__(self, after_import: Mapping[str, Callable[[], None]]) -> None:
        super().__init__(after_import)
        self._measurable = resident.supported()
        self._libraries = self._last_size = resident.resident_size() if self._measurable else 0
        self._outermost = ""
        self._stdlib = os.path.dirname(os.__file__)  # noqa: PTH120

    def libraries(self) -> int:
        """Resident bytes taken by the interpreter, and by importing installed packages."""
        return self._libraries

    def assume(self, libraries: int) -> None:
        """For imports that were made before we could watch."""
        self._libraries, self._last_size = libraries, resident.resident_size()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        self._account(name)
        return super().find_spec(name, path, target)

    def _imported(self, name: str) -> None:
        super()._imported(name)
        self._account(name)

    def _account(self, name: str) -> None:
        """Growth between two imports is a library's if both are made while that library is loading."""
        if not self._measurable:
            return
        try:
            size = resident.resident_size()
        except OSError:
            return
        if self._library_is_loading():
            self._libraries += size - self._last_size
        else:
            self._outermost = name
        self._last_size = size

    def _library_is_loading(self) -> bool:
        module = sys.modules.get(self._outermost)
        spec = getattr(module, "__spec__", None) if type(module) is ModuleType else None
        if not getattr(spec, "_initializing", False):
            return False
        origin: str = getattr(spec, "origin", None) or ""
        return (
            "-packages" in origin or origin.startswith(self._stdlib) or self._outermost in self._after_import
        )

"""What `explain` is given: logs, the folders of watched runs, or both."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainmend.errors import TrainmendError
from trainmend.facts import Facts
from trainmend.language import Text
from trainmend.logs import find_logs, read_facts

if TYPE_CHECKING:
    from trainmend.run.stored.folder import Part

_DAMAGED = Text("{name}: the records of this run cannot be read", "{name}：无法读取这次运行的记录")


class Sources:
    def __init__(self, paths: Iterable[Path]) -> None:
        """In a run's folder only the run is read, since other files there may be an earlier run's."""
        runs = {path: _parts_in(path) for path in paths}
        self.logs = find_logs(path for path, folders in runs.items() if not folders)
        self._parts: list[Part] = []
        if folders := sorted({folder for folders in runs.values() for folder in folders}):
            from trainmend.run.stored.folder import Reader
            from trainmend.run.stored.reading import stderr_of

            reader = Reader()
            self._parts = reader.run(folders)
            self._damaged = tuple(map(str, sorted(reader.damaged)))
            if not self._parts:
                raise TrainmendError(_DAMAGED.fill(name=folders[0].parent))
            self.logs += map(stderr_of, self._parts)

    def facts(self, onlooker: Callable[[str], None] | None = None) -> Facts:
        if not self._parts:
            return read_facts(self.logs, onlooker=onlooker)
        from trainmend.run.stored.reading import facts_of

        facts = facts_of(self._parts, self.logs, onlooker)
        if facts.watched:
            facts.watched = replace(facts.watched, damaged=self._damaged)
        return facts


def _parts_in(path: Path) -> list[Path]:
    """`run/node.py` has these names, but a plain log should not wait for that to load."""
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on a name that is too long)
        return []
    if path.absolute().name.startswith("trainmend-") and os.path.exists(path / "node.json"):  # noqa: PTH110
        return [path]
    return [node.parent for node in path.glob("trainmend-*/node.json")]

"""What passes between the supervisor and its guests: orders one way, and one record a process back."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from trainmend.language import Language

if TYPE_CHECKING:
    from trainmend.facts import Framework

ORDERS = "TRAINMEND_RUN"  # the environment variable
REFUSED = 2  # the exit status


@dataclass(frozen=True)
class Orders:
    budget: int | None
    offload: bool
    fast: bool
    language: Language
    folder: str = ""  # private to this run, and deleted after it
    copy_stderr: bool = False  # the supervisor cannot see what the job writes there

    def encoded(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def received(cls) -> "Orders":
        return cls(**json.loads(os.environ[ORDERS]))


@dataclass
class Record:
    """What one process knows. Sizes are bytes."""

    framework: "Framework | None" = None
    device: Literal["cpu", "cuda"] | None = None  # where it trained under the budget
    peak: int | None = None
    on_gpu: bool = False  # the peak is a GPU's, and no budget was in force
    declined: bool = False  # it has told the user that the budget is not in force
    needs_at_least: int | None = None  # it passed the budget before that could be judged
    smallest: int | None = None  # it refused the budget, and this one would work
    state: int = 0

    def write(self, folder: str) -> None:
        path = Path(folder, f"{os.getpid()}.json")
        with contextlib.suppress(OSError):  # a full disk must cost the job nothing
            draft = path.with_suffix(".draft")
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(path)


def read_records(folder: Path) -> list[Record]:
    return [Record(**json.loads(path.read_text())) for path in sorted(folder.glob("*.json"))]

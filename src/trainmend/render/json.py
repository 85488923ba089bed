"""The JSON form. Fields may be added to it; none is renamed or removed without a new version."""

from dataclasses import asdict
from typing import Any

from trainmend.diagnosis.result import Diagnosis

VERSION = 1


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    fields = {
        name: list(value) if isinstance(value, tuple) else value for name, value in asdict(diagnosis).items()
    }
    return {"version": VERSION, **fields}

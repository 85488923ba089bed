"""The JSON form. Fields may be added to it; none is renamed or removed without a new version."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from trainmend.diagnosis.result import Diagnosis

if TYPE_CHECKING:
    from trainmend.datasets.result import DataCheck
    from trainmend.diagnosis.page import CausePage
    from trainmend.forecast.result import Plan

VERSION = 1


def as_json(answer: "Diagnosis | CausePage | Plan | DataCheck") -> dict[str, Any]:
    fields = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in asdict(answer).items()
        if not name.startswith("_")
    }
    return {"version": VERSION, **fields}

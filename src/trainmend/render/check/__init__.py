"""A data set's check as text for a terminal, or as JSON. The page, with its pictures, is in `page.py`."""

import json
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import TextIO

from trainmend.datasets.result import DataCheck, Finding
from trainmend.render import terminal
from trainmend.render.check.outline import check_outline
from trainmend.render.json import as_json


def write_terminal(check: DataCheck, stream: TextIO) -> None:
    terminal.write_terminal(check_outline(check), stream)


def as_text(check: DataCheck) -> str:
    return terminal.as_text(check_outline(check))


def json_pieces(check: DataCheck) -> Iterator[str]:
    """One object, with a line for each finding: there may be millions."""
    head = as_json(replace(check, findings=()))
    del head["findings"]
    yield json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "findings": ['
    names = [field.name for field in fields(Finding)]
    for index, finding in enumerate(check.findings):
        yield f"{',' if index else ''}\n    {json.dumps({name: getattr(finding, name) for name in names})}"
    yield "\n  ]\n}\n"

"""A plan as text for a terminal, as JSON, or as HTML with a chart."""

from typing import TextIO

from trainmend.forecast.result import Plan
from trainmend.render import terminal
from trainmend.render.forecast.outline import plan_outline
from trainmend.render.forecast.page import as_fragment, as_html
from trainmend.render.json import as_json

__all__ = ["as_fragment", "as_html", "as_json", "as_text", "write_terminal"]


def write_terminal(plan: Plan, stream: TextIO) -> None:
    terminal.write_terminal(plan_outline(plan), stream)


def as_text(plan: Plan) -> str:
    return terminal.as_text(plan_outline(plan))

"""A plan as HTML: the chart, then the same answer as in a terminal."""

from html import escape

from trainmend.forecast.result import Plan
from trainmend.render import page
from trainmend.render.forecast.chart import STYLE, chart
from trainmend.render.forecast.outline import plan_outline
from trainmend.render.outline import printable
from trainmend.render.terminal import as_text

_STYLE = """
.good { --accent: #2e7d32; }
.doubtful { --accent: #e69f00; }
body { overflow-wrap: anywhere; }
li { align-items: baseline; }
.marker { font-size: .875rem; }
.bar { flex: 0 0 22%; height: .7rem; background: var(--shade); }
.bar i { display: block; height: 100%; }
code { white-space: pre-wrap; }
@media (max-width: 30rem) {
  body { font-size: .875rem; margin-top: 1rem; }
  h1 { font-size: 1.15rem; }
  code, pre, .marker { font-size: .75rem; }
  .bar { flex-basis: 15%; }
}
"""


def as_html(plan: Plan) -> str:
    return printable(page.as_html(plan_outline(plan), figure=chart(plan), style=_STYLE + STYLE))


def as_fragment(plan: Plan) -> str:
    """For a notebook, whose own styles must be left alone."""
    return f"<pre>{escape(as_text(plan_outline(plan)))}</pre>\n<style>{STYLE}</style>\n{chart(plan)}"

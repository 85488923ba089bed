"""An outline as one HTML page that loads nothing and runs nothing."""

from html import escape

from trainmend.render.outline import Item, Outline

_STYLE = """
:root { color-scheme: light dark; --accent: #c62828; --shade: #8882; }
.none { --accent: #2e7d32; }
body { font: 16px/1.55 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
header { border-left: 4px solid var(--accent); padding-left: 1rem; }
h1 { font-size: 1.4rem; margin: .2rem 0; }
h2 { font-size: 1rem; margin: 1.6rem 0 .4rem; }
code, pre { font: .875rem/1.5 ui-monospace, Consolas, monospace; overflow-wrap: anywhere; }
pre { background: var(--shade); margin: .3rem 0; padding: .5rem .7rem; white-space: pre-wrap; }
ul { list-style: none; margin: 0; padding: 0; }
li { display: flex; gap: .6rem; margin: .35rem 0; }
li > div { flex: 1; min-width: 0; }
.marker { font-family: ui-monospace, Consolas, monospace; opacity: .65; white-space: pre; }
"""
_PAGE = """<!DOCTYPE html>
<html lang="{language}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>trainmend: {title}</title>
<style>{style}</style>
</head>
<body class="{name}">
<header>
{label}<h1>{summary}</h1>
<p>{explanation}</p>
</header>
<main>
{figure}{sections}
</main>
</body>
</html>
"""


def as_html(shown: Outline, *, figure: str = "", style: str = "") -> str:
    """`figure` is HTML to put under the heading, and `style` is further CSS."""
    qualifiers = escape(f"({shown.qualifiers})" if shown.qualifiers else "")
    sections = (
        f"<h2>{escape(title)}</h2>\n<ul>\n{''.join(map(_item, items))}</ul>"
        for title, items in shown.sections.items()
    )
    return _PAGE.format(
        language="zh-Hans" if shown.language == "zh" else "en",
        policy="default-src 'none'; style-src 'unsafe-inline'"
        + ("; img-src data:" if "<image " in figure else ""),
        style=_STYLE + style,
        title=escape(shown.cause or shown.summary),
        name=escape(shown.cause or shown.tone),
        label=f"<div><code>{escape(shown.cause)}</code> {qualifiers}</div>\n" if shown.cause else "",
        figure=figure,
        summary=escape(shown.summary),
        explanation=escape(shown.explanation),
        sections="\n".join(sections),
    )


def _item(item: Item) -> str:
    marker = f'<span class="marker">{escape(item.marker)}</span>' if item.marker else ""
    text = f"<code>{escape(item.text)}</code>" if item.verbatim else escape(item.text)
    code = f"<pre>{escape(item.code)}</pre>" if item.code else ""
    bar = ""
    if item.bar:
        fill = f"width:{item.bar.share:.1%};background:{item.bar.colour}"
        bar = f'<span class="bar"><i style="{fill}"></i></span>'
    return f"<li>{marker}{bar}<div>{text}{code}</div></li>\n"

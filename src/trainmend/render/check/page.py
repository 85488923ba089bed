"""A check as one HTML page: each bad sample's picture, with its boxes drawn and the wrong one in red."""

from base64 import b64encode
from collections.abc import Mapping
from html import escape
from math import isfinite

from trainmend.datasets.exhibits import MOST_OF_A_KIND, Exhibit
from trainmend.datasets.images.picture import Thumbnail
from trainmend.datasets.model import Corners
from trainmend.datasets.result import DataCheck, Finding
from trainmend.language import Language
from trainmend.render import page
from trainmend.render.check.outline import Group, frame, groups, more, place
from trainmend.render.outline import printable

_MARGIN = 0.15  # around an image, in which a box that leaves it can be seen to
_STYLE = """
.good { --accent: #2e7d32; }
.doubtful { --accent: #e69f00; }
body { max-width: 72rem; overflow-wrap: anywhere; }
h2.error, h2.warning { border-left: 4px solid #c62828; padding-left: .6rem; }
h2.warning { border-color: #e69f00; }
h2 + p { margin: 0 0 .6rem; }
.cards { display: grid; gap: .8rem; grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); }
figure { background: var(--shade); font-size: .875rem; margin: 0; padding: .6rem; }
figure code { display: block; font-weight: 600; }
.views { display: flex; gap: .4rem; margin-bottom: .4rem; }
svg { flex: 1; height: 12rem; min-width: 0; }
rect { fill: none; stroke: #00c853; stroke-width: 1.5px; vector-effect: non-scaling-stroke; }
rect.wrong { fill: #ff174433; stroke: #ff1744; stroke-width: 3px; }
"""


def as_html(check: DataCheck, exhibits: Mapping[Finding, Exhibit]) -> str:
    body = "".join(_group(group, exhibits, check.language) for group in groups(check))
    return printable(page.as_html(frame(check), figure=body, style=_STYLE))


def _group(group: Group, exhibits: Mapping[Finding, Exhibit], language: Language) -> str:
    cards = "".join(_card(finding, exhibits.get(finding)) for finding in group.findings[:MOST_OF_A_KIND])
    left = len(group.findings) - MOST_OF_A_KIND
    return (
        f'<h2 class="{group.findings[0].severity}">{escape(group.title)}</h2>\n'
        f'<p>{escape(group.advice)}</p>\n<div class="cards">\n{cards}</div>\n'
        + (f"<p>{escape(more(left, language))}</p>\n" if left > 0 else "")
    )


def _card(finding: Finding, exhibit: Exhibit | None) -> str:
    views = ""
    if exhibit and exhibit.image:
        views += _view(exhibit.image, exhibit.size, exhibit.boxes)
    if exhibit and exhibit.mask:
        views += _view(exhibit.mask, None, [])
    caption = f"<figcaption><code>{escape(place(finding))}</code>{escape(finding.message)}</figcaption>"
    return f'<figure><div class="views">{views}</div>{caption}</figure>\n'


def _view(image: Thumbnail, size: tuple[float, float] | None, boxes: list[tuple[Corners, bool]]) -> str:
    width, height = size if size and all(map(isfinite, size)) else (image.width, image.height)
    margin = max(width, height) * (_MARGIN if boxes else 0)
    least = max(width, height) / 200  # a browser draws nothing for a rectangle with no area
    shapes = []
    for (left, top, right, bottom), is_wrong in sorted(boxes, key=lambda box: box[1]):
        if all(map(isfinite, (left, top, right, bottom))):
            x, x_end = sorted(min(max(at, -margin), width + margin) for at in (left, right))
            y, y_end = sorted(min(max(at, -margin), height + margin) for at in (top, bottom))
            shapes.append(
                f'<rect class="{"wrong" if is_wrong else "box"}" x="{x:g}" y="{y:g}" '
                f'width="{max(x_end - x, least):g}" height="{max(y_end - y, least):g}"/>'
            )
    return (
        f'<svg viewBox="{-margin:g} {-margin:g} {width + 2 * margin:g} {height + 2 * margin:g}" '
        f'aria-hidden="true"><image width="{width:g}" height="{height:g}" preserveAspectRatio="none" '
        f'href="data:image/jpeg;base64,{b64encode(image.jpeg).decode()}"/>{"".join(shapes)}</svg>'
    )

"""An outline for a terminal."""

import os
import shutil
from collections.abc import Iterator
from typing import TextIO

from trainmend.render.outline import Item, Outline, printable
from trainmend.render.wrapping import columns, wrap

_WIDEST = 110
_BOLD, _CYAN = "1", "36"
_TONES = {"good": "1;32", "doubtful": "1;33", "bad": "1;31"}
_BLOCK, _BAR_WIDTH = "■", 20


def write_terminal(shown: Outline, stream: TextIO) -> None:
    is_terminal = stream.isatty()
    width = max(40, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 24)).columns)) if is_terminal else _WIDEST
    colours = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
    lines = []
    for text, style in _styled_lines(shown, width):
        plain = printable(text)
        lines.append(f"\x1b[{style}m{plain}\x1b[0m" if colours and style else plain)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = "\n".join([*lines, ""])
    if not _BLOCK.encode(encoding, errors="ignore"):
        text = text.replace(_BLOCK, "#")
    stream.write(text.encode(encoding, errors="replace").decode(encoding))
    stream.flush()


def as_text(shown: Outline) -> str:
    return "\n".join(printable(text) for text, _ in _styled_lines(shown, _WIDEST))


def _styled_lines(shown: Outline, width: int) -> Iterator[tuple[str, str]]:
    qualifiers = f" ({shown.qualifiers})" if shown.qualifiers else ""
    for line in wrap(f"{shown.cause}{qualifiers}: {shown.summary}" if shown.cause else shown.summary, width):
        yield line, _TONES[shown.tone]
    if shown.cause or shown.explanation:
        for line in wrap(shown.explanation, width - 2):
            yield f"  {line}", ""
    if shown.sections:
        yield "", ""
    for title, items in shown.sections.items():
        yield title, _BOLD
        for item in items:
            yield from _item_lines(item, width)


def _item_lines(item: Item, width: int) -> Iterator[tuple[str, str]]:
    lead = f"  {item.marker} " if item.marker else "  "
    if item.bar:
        lead += f"{_BLOCK * round(item.bar.share * _BAR_WIDTH):{_BAR_WIDTH}} "
    indent = " " * columns(lead)
    # Paths, log lines and code are never broken, so that they can be copied and searched for.
    for index, line in enumerate([item.text] if item.verbatim else wrap(item.text, width - len(indent))):
        yield (indent if index else lead) + line, ""
    for line in (item.code or "").splitlines():
        yield f"{indent}  {line}", _CYAN

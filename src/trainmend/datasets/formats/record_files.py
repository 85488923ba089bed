"""JSON Lines, a JSON array and CSV, each as a stream of records."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from trainmend.datasets.files import table
from trainmend.datasets.files.elements import BrokenJsonError, Elements
from trainmend.datasets.files.text import UNDECODED, first_lines, open_text
from trainmend.datasets.findings import quote
from trainmend.datasets.formats.coco import BROKEN
from trainmend.datasets.formats.labels import TEXT_COLUMN, are_mostly, label_column, whole_number
from trainmend.language import Text

_SAMPLED, _FEW = 200, 5
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z_\d]{0,30}")
_BAD_BYTES = Text("has bytes that are neither UTF-8 nor GBK", "含有既非 UTF-8 也非 GBK 的字节")
_WRONG_WIDTH = Text(
    "expected {wanted} fields, found {count}: {line}", "应有 {wanted} 个字段，实际有 {count} 个：{line}"
)
_MISQUOTED = Text("a quote is never closed: {line}", "引号没有闭合：{line}")


class Record(NamedTuple):
    line: int
    key: int  # as a sample's
    value: Any
    fault: Text | None = None


def is_json_lines(path: str) -> bool:
    lines = first_lines(path, 20)
    whole = sum(line[0] + line[-1] in ("{}", "[]") for line in lines)
    return whole >= max(2, len(lines) / 2) and lines[0][-1] not in "[{," and lines[-1] != "}"


def json_lines(path: str) -> Iterator[Record]:
    with open_text(path) as file:
        for number, raw in enumerate(file, 1):
            if not (line := raw.lstrip("\ufeff").strip()):
                continue
            try:
                yield Record(number, number, json.loads(line), _bad_bytes(line))
            except (ValueError, RecursionError) as error:
                reason = f"{getattr(error, 'msg', error)} (column {getattr(error, 'colno', 1)})"
                yield Record(number, number, None, BROKEN.fill(reason=reason.replace(" at (", " (")))


def json_array(path: str) -> Iterator[Record]:
    with open_text(path) as file:
        try:
            for element in Elements(file):
                yield Record(element.line, element.position, element.value)
        except BrokenJsonError as error:
            yield Record(error.line, -1, None, BROKEN.fill(reason=error.reason))


def csv_rows(path: str) -> Iterator[Record]:
    dialect = table.sniff(path)
    rows = table.rows(path, dialect)
    first = list(islice(rows, _SAMPLED))
    names, skipped = _columns(first, dialect.width)
    for row in chain(first[skipped:], rows):
        cells, fault = row.fields, _bad_bytes("".join(row.fields))
        if row.is_misquoted:
            fault = _MISQUOTED.fill(line=quote(dialect.delimiter.join(cells)))
        elif len(cells) < len(names) or any(cells[len(names) :]):
            fault = _WRONG_WIDTH.fill(
                wanted=len(names), count=len(cells), line=quote(dialect.delimiter.join(cells))
            )
        yield Record(row.line, row.last_line, dict(zip(names, map(str.strip, cells), strict=False)), fault)


def _bad_bytes(text: str) -> Text | None:
    return _BAD_BYTES if not text.isascii() and UNDECODED.search(text) else None


def _columns(rows: list[table.Row], width: int) -> tuple[list[str], int]:
    """Their names, and the number of rows that the header and the titles above it take."""
    full = [row.fields for row in rows if len(row.fields) == width]
    numbered = [
        column
        for column in range(width)
        if are_mostly(sum(whole_number(cells[column].strip()) is not None for cells in full), len(full))
    ]
    has_prose = any(not any(_IDENTIFIER.fullmatch(cells[at]) for cells in full[1:]) for at in range(width))
    headers = (
        index
        for index, row in enumerate(rows[:5])
        if label_column(row.fields) is not None and any(map(TEXT_COLUMN.fullmatch, row.fields))
    )
    for index, row in islice(enumerate(rows[:5]), next(headers, 0), None):
        cells = [cell.strip() for cell in row.fields]
        is_named = label_column(cells) is not None or any(map(TEXT_COLUMN.fullmatch, cells))
        is_named |= len(cells) == width and has_prose and all(map(_IDENTIFIER.fullmatch, cells))
        is_full = len(cells) == width and sum(map(bool, cells)) >= min(2, width)
        if is_named or (is_full and numbered and all(whole_number(cells[at]) is None for at in numbered)):
            return [
                cell or f"#{at}" for at, cell in enumerate(cells[: max(width, _used(cells))], 1)
            ], index + 1
        if is_full:
            break
    names = [f"#{column}" for column in range(1, width + 1)]
    repeating = [at for at in numbered if at in (0, width - 1) and _may_be_labels([row[at] for row in full])]
    if len(repeating) == 1 and len(numbered) < width:
        names[repeating[0]] = "label"
    return names, 0


def _may_be_labels(cells: list[str]) -> bool:
    """Ids never repeat, but nor need the labels of a few rows."""
    counts_up = cells in ([str(start + at) for at in range(len(cells))] for start in (0, 1))
    return len(set(cells)) < len(cells) or (len(cells) <= _FEW and not counts_up)


def _used(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)

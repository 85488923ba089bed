"""Removes what terminals, launchers and web pages add to a log. Line numbers never change."""

import re

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
_ASCII_CONTROLS = dict.fromkeys({*range(32), 127} - {ord("\t"), ord("\n"), ord("\r")})
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff]")
_LOOKALIKES = {"\xa0": " ", "“": '"', "”": '"', "‘": "'", "’": "'"}

_RANK = r"\[(?:[Rr]ank ?|default|1,)(\d{1,6})\](?:<std(?:out|err)>)?:?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_STAMP = rf"\[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}\]?(?: std(?:out|err) [FP])?(?: \|)?"
_TASK = r" {0,3}(\d{1,5}):(?= |$)"  # srun --label
_WORKER = r"\(\w{1,40} pid=\d{1,8}[^)\n]{0,40}\)|[\w.-]{1,40} {1,12}\|(?= )|>(?= )"  # Ray, Compose, a quote
PREFIX = re.compile(rf"(?:(?:{_RANK}|{_STAMP}|{_TASK}|{_WORKER}) ?){{0,4}}")
RANK_TAG = re.compile(_RANK)
_RANK_IN_NAME = re.compile(r"(?:workerlog\.|worker_|rank[_-]?)(\d{1,6})(?!\d)")


def clean(block: str) -> str:
    """Drop colour codes and control characters. Carriage returns stay: they end a progress bar's frame."""
    if "\x1b" in block:
        block = _ESCAPE.sub("", block)
    if block.isascii():
        return block.translate(_ASCII_CONTROLS)
    for lookalike, plain in _LOOKALIKES.items():
        block = block.replace(lookalike, plain)
    return _CONTROLS.sub("", block)


def split_prefix(line: str) -> tuple[int | None, str]:
    """The rank that a line's prefix names, and the line without its prefix."""
    prefix = PREFIX.match(line)
    assert prefix  # it matches the empty string
    rank = prefix[1] or prefix[2]
    return (int(rank) if rank else None), line[prefix.end() :]


def rank_in_name(name: str) -> int | None:
    """The rank that a launcher put in a log's name, such as workerlog.3."""
    ranks = _RANK_IN_NAME.findall(name)
    return int(ranks[-1]) if ranks else None

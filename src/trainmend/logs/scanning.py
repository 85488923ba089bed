"""Reads a log closely: a multi-pattern matcher finds literals, and patterns run only around those."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Literal, TypeVar

from trainmend.facts import Fact, Facts, Kind, Stack
from trainmend.logs import gist, notebooks
from trainmend.logs.cleaning import clean
from trainmend.logs.matching import Skimmer, close_matcher, skimmer
from trainmend.logs.paths import with_its_file
from trainmend.logs.prefixes import process_of_file
from trainmend.logs.quotation import is_only_quoted
from trainmend.logs.reading import Log, decode
from trainmend.logs.records import cut_into_records
from trainmend.logs.repetition import reports
from trainmend.logs.signatures import CONTEXT, SIGNATURES, SYMPTOMS
from trainmend.logs.signatures.signature import Signature
from trainmend.logs.skimming import skim
from trainmend.logs.tracebacks import ANCHORS as STACK_ANCHORS
from trainmend.logs.tracebacks import KEPT_STACKS, StackReader
from trainmend.logs.transcript import Transcript, transcribe

# A log may say the same thing a million times. Its first and last few times hold all that a rule needs.
_KEPT_AT_EACH_END = 40
_ERROR_LINES = 12  # the last of a process
# These come on every line of a long run, so they do not make a stretch of it worth reading.
_ROUTINE = frozenset(
    {Kind.PROGRESS, Kind.COUNTER, Kind.MEMORY_READING, Kind.FRAMEWORK, Kind.COMPLAINT, Kind.CRAWLING}
    | {Kind.DATA_NAMED}  # which a log's start holds, if any part does
)
_SYMPTOMS = frozenset(SYMPTOMS)

_Hit = tuple[int, int]  # where a literal starts and stops
_Owner = Signature | Literal["stacks", "errors"]
_T = TypeVar("_T")


def scan(log: Log, facts: Facts, onlooker: Callable[[str], None] | None) -> None:
    """Add what one log says to `facts`."""
    found: dict[str, list[Fact]] = defaultdict(list)
    stacks: list[Stack] = []
    whose, offset, last_line = process_of_file(log.name), 0, None
    for lines in _passages(log):
        if onlooker:
            onlooker("\n".join(line for _, line in lines))
        for transcript in transcribe(log.name, cut_into_records(lines, whose, offset)):
            stacks += _read(transcript, found)
            end = transcript.source(len(transcript.text) - 1)
            if end.offset >= offset:
                last_line, offset = end, end.offset + 1
        stacks = _at_each_end(sorted(stacks, key=lambda stack: stack.start.offset), KEPT_STACKS)
    facts.add(sorted(chain.from_iterable(found.values()), key=lambda fact: fact.source.offset))
    facts.stacks += stacks
    if last_line:
        facts.last_lines.append(last_line)


def _passages(log: Log) -> Iterator[list[tuple[int, str]]]:
    """Runs of clean lines, with their numbers."""
    blocks = log.blocks()
    start = [next(blocks)]
    if notebooks.may_be_notebook(start[0]):
        start += blocks
        printed = notebooks.printed_lines(decode(b"".join(start)))
        if printed is not None:
            yield [(number, clean(line)) for number, line in printed]
            return
    for stretch in skim(chain(start, blocks), _skimmer):
        lines = enumerate(clean(decode(stretch.data)).split("\n"), stretch.line)
        yield [(number, line) for number, line in lines if len(line) > 1]


def _read(transcript: Transcript, found: dict[str, list[Fact]]) -> list[Stack]:
    hits: dict[_Owner, list[_Hit]] = defaultdict(list)
    find, owners = _matcher()
    for index, start, stop in find(transcript.text):
        hits[owners[index]].append((start, stop))
    reader = StackReader(transcript) if "stacks" in hits else None
    stacks = reader.stacks if reader else []
    new: dict[str, list[Fact]] = {"reports": reports(transcript)}
    for signature, places in hits.items():
        # What people write around a log matters only if it holds no error.
        if not isinstance(signature, Signature) or (stacks and signature.kind is Kind.COMPLAINT):
            continue
        places = _at_each_end(places, (4 if signature.kind in _ROUTINE else 25) * _KEPT_AT_EACH_END)
        if signature in _SYMPTOMS:
            places = [place for place in places if not is_only_quoted(transcript, reader, place[0])]
        new[signature.name] = _first_and_last(signature, transcript, places)
    # An abort gives its reason on the same line.
    known = [
        fact
        for signature in SYMPTOMS
        for fact in new.get(signature.name, ())
        if fact.kind is not Kind.ABORTED
    ]
    lines = [start for start, _ in hits["errors"][-_ERROR_LINES:]]
    new["gists"] = gist.find(transcript, stacks, lines, known)
    for name, facts in new.items():
        named = [with_its_file(fact, transcript) for fact in facts]
        merged = sorted(found[name] + named, key=lambda fact: fact.source.offset)
        found[name] = _at_each_end(merged, _KEPT_AT_EACH_END)
    return [stack for stack, _ in stacks]


def _first_and_last(signature: Signature, transcript: Transcript, places: list[_Hit]) -> list[Fact]:
    def confirmed(candidates: Iterable[_Hit]) -> Iterator[Fact]:
        facts = (signature.confirm(transcript, start, stop) for start, stop in candidates)
        return islice(filter(None, facts), _KEPT_AT_EACH_END)

    remaining = iter(places)
    first = list(confirmed(remaining))
    return first + list(confirmed(reversed(list(remaining))))


def _at_each_end(items: list[_T], count: int) -> list[_T]:
    return items if len(items) <= 2 * count else items[:count] + items[-count:]


@cache
def _matcher() -> tuple[Callable[[str], list[tuple[int, int, int]]], list[_Owner]]:
    """The matcher, and the owner of each literal in it."""
    anchors: dict[_Owner, tuple[str, ...]] = {"stacks": STACK_ANCHORS, "errors": gist.ERROR_LINES}
    anchors.update((signature, signature.anchors) for signature in SIGNATURES)
    owners = [owner for owner, literals in anchors.items() for _ in literals]
    return close_matcher(list(chain.from_iterable(anchors.values()))), owners


def skimmed_literals() -> list[bytes]:
    telling = (*SYMPTOMS, *(signature for signature in CONTEXT if signature.kind not in _ROUTINE))
    anchors = {*STACK_ANCHORS, *(anchor for signature in telling for anchor in signature.anchors)}
    anchors = {anchor for anchor in anchors if len(anchor) > 4 or anchor.isalpha()}  # not " 0 "
    return sorted({anchor.encode(encoding) for anchor in anchors for encoding in ("utf-8", "gb18030")})


@cache
def _skimmer() -> Skimmer:
    return skimmer(skimmed_literals())

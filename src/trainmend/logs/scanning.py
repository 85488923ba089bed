"""One pass over a log: a multi-pattern matcher finds literals, and patterns run only around those."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from ahocorasick_rs import AhoCorasick, Implementation

from trainmend.facts import Fact, Facts, Kind
from trainmend.logs.pages import Page, paginate
from trainmend.logs.reading import Log
from trainmend.logs.signatures import SIGNATURES
from trainmend.logs.signatures.signature import Signature
from trainmend.logs.tracebacks import ANCHORS as TRACEBACK_ANCHORS
from trainmend.logs.tracebacks import StackReader

# A log may say the same thing a million times. Its first and last few times hold all that a rule needs.
_KEPT_AT_EACH_END = 40
# These come on every line of a long run, so the middle of a page is not searched for them.
_ROUTINE = frozenset({Kind.PROGRESS, Kind.COUNTER, Kind.MEMORY_READING, Kind.FRAMEWORK})

_Hit = tuple[int, int]  # where a literal starts and stops


def scan(log: Log, facts: Facts) -> None:
    """Add what one log says to `facts`."""
    found: dict[str, list[Fact]] = defaultdict(list)
    stacks = StackReader()
    last_line = None
    for page in paginate(log.name, log.blocks()):
        hits = _find_literals(page)
        for start, stop in sorted(hits.pop(None, [])):
            stacks.read(page, start, page.text[start:stop])
        for signature, places in hits.items():
            assert signature
            kept = found[signature.name]
            kept += _first_and_last(signature, page, places)
            del kept[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
        if length := len(page.text.rstrip()):
            last_line = page.source(length - 1)
    in_order = sorted((fact for kept in found.values() for fact in kept), key=lambda fact: fact.source.offset)
    facts.found += in_order
    facts.stacks += stacks.finish()
    if last_line:
        facts.last_lines.append(last_line)


@cache
def _matcher() -> tuple[AhoCorasick, list[Signature | None]]:
    """The automaton, and the owner of each literal in it: a signature, or None for the stack reader."""
    literals = [*TRACEBACK_ANCHORS]
    owners: list[Signature | None] = [None] * len(literals)
    for signature in SIGNATURES:
        literals += signature.anchors
        owners += [signature] * len(signature.anchors)
    return AhoCorasick(literals, implementation=Implementation.DFA), owners


def _find_literals(page: Page) -> dict[Signature | None, list[_Hit]]:
    matcher, owners = _matcher()
    hits = defaultdict(list)
    for index, start, stop in matcher.find_matches_as_indexes(page.text, overlapping=True):
        if page.start <= start < page.stop:
            hits[owners[index]].append((start, stop))
    return hits


def _first_and_last(signature: Signature, page: Page, places: list[_Hit]) -> list[Fact]:
    def confirmed(candidates: Iterable[_Hit]) -> Iterator[Fact]:
        facts = (signature.confirm(page, start, stop) for start, stop in candidates)
        return islice(filter(None, facts), _KEPT_AT_EACH_END)

    if signature.kind in _ROUTINE:
        del places[4 * _KEPT_AT_EACH_END : -4 * _KEPT_AT_EACH_END]
    remaining = iter(places)
    first = list(confirmed(remaining))
    last = list(confirmed(reversed(list(remaining))))
    return first + last[::-1]

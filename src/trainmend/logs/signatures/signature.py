"""How a signature is written, and how it turns a match into a fact."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from trainmend.facts import Fact, Kind
from trainmend.logs.pages import Page
from trainmend.sizes import parse_size

SIZE = r"\d{1,18}(?:\.\d{1,12})? ?(?:[KMGT]i?B?|[Bb]ytes|B)"
VERSION = r"(?P<version>\d{1,4}\.\d{1,3})"
# A shape with a 0 in it: [0, 2, 7], (0,) or (0x512. Not an index, shape[0], nor an item in a list of errors.
EMPTY_SHAPE = (
    r"(?:(?<![\w\])])|(?<=shape)(?=.\d+,))"
    r"(?P<empty_shape>[\[(](?:-?\d{1,9}, ?){0,8}0(?:, ?-?\d{1,9}){0,8},?[\])](?!:| [A-Z])|(?<=\()0x\d{1,9})"
)

_SIZES = {
    "requested",
    "capacity",
    "free",
    "allocated",
    "reserved",
    "cached",
    "device_used",
    "allowed",
    "used",
}
_COUNTS = {"channels", "height", "width", "count", "total", "label", "rank"}
_LOOK_BACK = 200


@dataclass(frozen=True, eq=False)
class Signature:
    """Any of the literal `anchors`, in the right surroundings, states a fact of this `kind`.

    Patterns see only a short stretch around the anchor, so none can run away. Their named groups become the
    fact's details. Use `\\s+` where the framework prints a newline, which a paste may have lost.
    """

    name: str
    kind: Kind
    anchors: tuple[str, ...]
    before: str = ""  # must end where the anchor starts
    then: str = ""  # must start where the anchor ends
    unless: str = ""  # must not be found in the anchor's record
    figures: tuple[str, ...] = ()  # each is looked for, from the anchor on, and may be absent
    reach: int | None = 400  # how far patterns see; None is to the end of the anchor's record
    says: Mapping[str, str] = field(default_factory=dict)  # details that the wording itself gives away

    def confirm(self, page: Page, start: int, stop: int) -> Fact | None:
        """The fact stated by the anchor at `start:stop`, if its surroundings bear it out."""
        text = page.text
        limit = page.record(start)[1] if self.reach is None else stop + self.reach
        matches = []
        if self.then:
            matches.append(re.compile(self.then).match(text, stop, limit))
        if self.before and all(matches):
            matches.append(
                re.compile(rf"(?:{self.before})\Z").search(text, max(0, start - _LOOK_BACK), start)
            )
        if not all(matches):
            return None
        if self.unless and re.compile(self.unless).search(text, *page.record(start)):
            return None
        matches += [re.compile(figure).search(text, start, limit) for figure in self.figures]
        details: dict[str, str | int] = dict(self.says)
        for match in filter(None, matches):
            for name, value in match.groupdict().items():
                with suppress(ValueError):
                    if value:
                        details.setdefault(name, _convert(name, value))
        return Fact(self.kind, page.source(start), details)


def _convert(name: str, value: str) -> str | int:
    if name in _SIZES:
        return parse_size(value)
    return int(value) if name in _COUNTS else " ".join(value.split())

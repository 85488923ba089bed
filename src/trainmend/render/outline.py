"""What a person is shown, and in what order. The terminal, Markdown and the page lay out the same outline."""

import re
from typing import Literal, NamedTuple

from trainmend.diagnosis.dialects import DIALECTS
from trainmend.diagnosis.result import Diagnosis
from trainmend.language import Language, Text

Tone = Literal["good", "doubtful", "bad"]

_CONFIDENCE = {
    "certain": Text("certain", "确定"),
    "likely": Text("likely", "很可能"),
    "possible": Text("possible", "可能"),
}
_EVIDENCE = Text("Evidence", "依据")
_YOUR_CODE = Text("Your code", "你的代码")
FIXES = Text("What to do", "怎么办")
FUTILE = Text("Will not help", "无效的做法")
_ALTERNATIVES = Text("Could also be", "其他可能")
CHECK = Text("To tell them apart", "如何区分")
_HARMLESS = Text("Not the cause", "可以排除")
_CHANGES = Text("[changes results]", "[会改变结果]")
_KEEPS = Text("[same results]", "[不改变结果]")
_LINE = Text("line {line}: ", "第 {line} 行：")
_FILE_AND_LINE = Text("{file}:{line}: ", "{file}:{line}：")


class Bar(NamedTuple):
    share: float
    colour: str  # on a page


class Item(NamedTuple):
    marker: str
    text: str
    code: str | None = None
    verbatim: bool = False  # the text is the user's own, and is not to be reflowed
    bar: Bar | None = None  # drawn between the marker and the text


class Outline(NamedTuple):
    cause: str  # empty if the summary stands alone
    qualifiers: str
    summary: str
    explanation: str
    sections: dict[str, list[Item]]
    language: Language
    tone: Tone = "bad"


def outline(diagnosis: Diagnosis) -> Outline:
    language = diagnosis.language
    space = "" if language == "zh" else " "
    files = {cited.file for cited in diagnosis.evidence} | {cited.file for cited in diagnosis.harmless}
    place = _FILE_AND_LINE if len(files) > 1 else _LINE

    check, observed, seen = diagnosis.check, diagnosis.observed, {}
    if observed:
        from trainmend.render.observed import sections as observed_sections

        seen = observed_sections(observed, language)
    sections = {
        _YOUR_CODE: [] if observed and observed.ranks else _location(diagnosis),
        _EVIDENCE: [] if observed and observed.ranks else _evidence(diagnosis),
        **seen,
        FIXES: [
            Item(f"{number}.", with_effect(fix.text, fix.changes_results, language), fix.code)
            for number, fix in enumerate(diagnosis.fixes, 1)
        ],
        FUTILE: [Item("-", text) for text in diagnosis.will_not_help],
        _ALTERNATIVES: [Item("-", f"{other.cause}: {other.reason}") for other in diagnosis.alternatives],
        CHECK: [Item("", check.text, check.code)] if check else [],
        _HARMLESS: [
            Item(
                "-",
                place.fill(file=noise.file, line=noise.line).in_language(language) + noise.reason,
                noise.code,
            )
            for noise in diagnosis.harmless
        ],
    }
    qualifiers = [
        "" if diagnosis.cause == "unknown" else _CONFIDENCE[diagnosis.confidence].in_language(language),
        DIALECTS[diagnosis.framework].title if diagnosis.framework else "",
        "" if diagnosis.rank is None else f"rank {diagnosis.rank}",
    ]
    return Outline(
        diagnosis.cause,
        ", ".join(filter(None, qualifiers)),
        diagnosis.summary,
        space.join(diagnosis.notes),
        {title.in_language(language): items for title, items in sections.items() if items},
        language,
        "good" if diagnosis.cause == "none" else "bad",
    )


def with_effect(text: str, changes_results: bool, language: Language) -> str:
    return f"{text} {(_CHANGES if changes_results else _KEEPS).in_language(language)}"


def printable(text: str) -> str:
    """A file's name or a job's arguments reach us uncleaned, and must not steer a terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def _location(diagnosis: Diagnosis) -> list[Item]:
    if not (location := diagnosis.location):
        return []
    function = f" ({location.function})" if location.function else ""
    return [Item("", f"{location.file}:{location.line}{function}", location.code, verbatim=True)]


def _evidence(diagnosis: Diagnosis) -> list[Item]:
    """The cited lines under their file's name, less the frame that "Your code" has shown."""
    location = diagnosis.location
    frame = f'", line {location.line}' if location else "\n"
    shown = [cited for cited in diagnosis.evidence if frame not in cited.text] or diagnosis.evidence
    digits = max((len(str(cited.line)) for cited in shown), default=0)
    items = []
    for file in dict.fromkeys(cited.file for cited in shown):
        items.append(Item("-->".rjust(digits + 2), file, verbatim=True))
        items += [
            Item(f"{cited.line:>{digits}} |", cited.text, verbatim=True)
            for cited in shown
            if cited.file == file
        ]
    return items

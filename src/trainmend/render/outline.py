"""What a person is shown, and in what order. The terminal and the page lay out the same outline."""

from dataclasses import dataclass

from trainmend.diagnosis.result import Diagnosis, Fix
from trainmend.language import Text

_CONFIDENCE = {
    "certain": Text("certain", "确定"),
    "likely": Text("likely", "很可能"),
    "possible": Text("possible", "可能"),
}
_FRAMEWORKS = {
    "pytorch": "PyTorch",
    "paddle": "Paddle",
    "mindspore": "MindSpore",
    "tensorflow": "TensorFlow",
    "jax": "JAX",
}
_EVIDENCE = Text("Evidence", "依据")
_YOUR_CODE = Text("Your code", "你的代码")
_FIXES = Text("What to do", "怎么办")
_FUTILE = Text("Will not help", "无效的做法")
_ALTERNATIVES = Text("Could also be", "其他可能")
_CHECK = Text("To tell them apart", "如何区分")
_HARMLESS = Text("Not the cause", "可以排除")
_CHANGES = Text("[changes results]", "[会改变结果]")
_KEEPS = Text("[same results]", "[不改变结果]")
_LINE = Text("line {line}: ", "第 {line} 行：")
_FILE_AND_LINE = Text("{file}:{line}: ", "{file}:{line}：")


@dataclass(frozen=True)
class Item:
    marker: str
    text: str
    code: str | None = None
    verbatim: bool = False  # the text is the user's own, and is not to be reflowed


@dataclass(frozen=True)
class Outline:
    cause: str
    qualifiers: str
    summary: str
    explanation: str
    sections: dict[str, list[Item]]


def outline(diagnosis: Diagnosis) -> Outline:
    language = diagnosis.language
    space = "" if language == "zh" else " "
    files = {cited.file for cited in diagnosis.evidence} | {cited.file for cited in diagnosis.harmless}
    place = _FILE_AND_LINE if len(files) > 1 else _LINE

    def fix(number: int, fix: Fix) -> Item:
        effect = (_CHANGES if fix.changes_results else _KEEPS).in_language(language)
        return Item(f"{number}.", f"{fix.text} {effect}", fix.code)

    check = diagnosis.check
    sections = {
        _YOUR_CODE: _location(diagnosis),
        _EVIDENCE: _evidence(diagnosis),
        _FIXES: [fix(number, item) for number, item in enumerate(diagnosis.fixes, 1)],
        _FUTILE: [Item("-", text) for text in diagnosis.will_not_help],
        _ALTERNATIVES: [Item("-", f"{other.cause}: {other.reason}") for other in diagnosis.alternatives],
        _CHECK: [Item("", check.text, check.code)] if check else [],
        _HARMLESS: [
            Item("-", place.fill(file=noise.file, line=noise.line).in_language(language) + noise.reason)
            for noise in diagnosis.harmless
        ],
    }
    qualifiers = [
        "" if diagnosis.cause == "unknown" else _CONFIDENCE[diagnosis.confidence].in_language(language),
        _FRAMEWORKS.get(diagnosis.framework or "", ""),
        "" if diagnosis.rank is None else f"rank {diagnosis.rank}",
    ]
    return Outline(
        diagnosis.cause,
        ", ".join(filter(None, qualifiers)),
        diagnosis.summary,
        space.join(diagnosis.notes),
        {title.in_language(language): items for title, items in sections.items() if items},
    )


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

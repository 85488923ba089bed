"""Keeps the advice that fits this run, in its own flags and with its own figures."""

import re
from collections.abc import Iterable, Mapping

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.catalogue.cause import ANY, Advice
from trainmend.diagnosis.catalogue.data import CHECK
from trainmend.diagnosis.result import Fix
from trainmend.language import Language, Text

_ONE_OPTION = Text(
    " If your command has an -o, add this to it: a second -o replaces the first.",
    "如果命令里已经有 -o，请并入其中：第二个 -o 会覆盖第一个。",
)


def applicable(advice: Iterable[Advice], case: Case, language: Language) -> list[Fix]:
    values = {"SCRIPT": case.script, "HALF_THE_BATCH": str((case.batch_size or 0) // 2 or "")}
    fixes = (_fix(item, case, values, language) for item in advice if _applies(item, case))
    return list(dict.fromkeys(filter(None, fixes)))


def _fix(advice: Advice, case: Case, values: Mapping[str, str], language: Language) -> Fix | None:
    if isinstance(advice.code, str) and advice.code.startswith(CHECK):
        return _check(advice.text, advice.code, case, language)
    text, code = advice.text.in_language(language), _code(advice, case, values)
    if code and code.startswith("-o ") and not case.dialects.isdisjoint(("paddledetection", "paddleocr")):
        text += _ONE_OPTION.in_language(language)
    return Fix(text, code, advice.changes_results)


def _check(purpose: Text, template: str, case: Case, language: Language) -> Fix | None:
    from trainmend.diagnosis.checking.clues import can_look_into, clues_of, is_evaluating
    from trainmend.diagnosis.checking.command import COUNTS, check_command

    if not can_look_into(case):
        return None
    needs = next((role for role in COUNTS if f"--{role}" in template), None)
    text, code = check_command(
        purpose, clues_of(case), needs, evaluating=is_evaluating(case), windows="windows" in case.dialects
    )
    return Fix(text.in_language(language), code, changes_results=False)


def _applies(advice: Advice, case: Case) -> bool:
    subjects = {case.symptom.kind, case.symptom.text("about")} if case.symptom else set()
    return (
        (not advice.only or not case.dialects.isdisjoint(advice.only))
        and case.dialects.isdisjoint(advice.never)
        and (not advice.when or not subjects.isdisjoint(advice.when))
        and not any(case.is_on(setting) for setting in advice.unless)
    )


def _code(advice: Advice, case: Case, values: Mapping[str, str]) -> str | None:
    code = next(
        (code for dialect, code in advice.codes.items() if dialect == ANY or dialect in case.dialects), None
    )
    if not code or advice.is_literal:
        return code
    if "windows" in case.dialects:
        code = re.sub(r"\bexport ((?:\w+=[\w:.]+ ?){1,9})$", _for_powershell, code)
    return re.sub(r"(?<!\S)SCRIPT(?!\S)|\bHALF_THE_BATCH\b", lambda name: values[name[0]] or name[0], code)


def _for_powershell(export: re.Match[str]) -> str:
    return "; ".join('$env:{}="{}"'.format(*setting.split("=")) for setting in export[1].split())

"""Keeps the advice that fits this run, in its framework's own terms."""

from collections.abc import Iterable

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.diagnosis.result import Fix
from trainmend.language import Language


def applicable(advice: Iterable[Advice], case: Case, language: Language) -> list[Fix]:
    return [
        Fix(item.text.in_language(language), item.code_for(case.framework), item.changes_results)
        for item in advice
        if _applies(item, case)
    ]


def _applies(advice: Advice, case: Case) -> bool:
    kind = case.symptom.kind if case.symptom else None
    return (
        (not advice.only or case.framework in advice.only)
        and (not advice.when or kind in advice.when)
        and not any(case.is_on(setting) for setting in advice.unless)
    )

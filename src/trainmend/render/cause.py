"""The outline of a cause's page, for `explain --cause` and for the manual."""

from trainmend.diagnosis.page import CausePage, Remedy
from trainmend.language import Text
from trainmend.render.outline import CHECK, FIXES, FUTILE, Item, Outline, Tone, with_effect

_OTHERWISE = Text("otherwise", "其他情况")


def cause_outline(page: CausePage) -> Outline:
    def code(remedy: Remedy) -> str:
        if list(remedy.code) == [""]:
            return remedy.code[""]
        titles: dict[str, list[str]] = {}
        for title, lines in remedy.code.items():
            titles.setdefault(lines, []).append(title or _OTHERWISE.in_language(page.language))
        return "\n".join(f"# {', '.join(names)}\n{lines}" for lines, names in titles.items())

    sections = {
        FIXES: [
            Item(f"{number}.", with_effect(fix.text, fix.changes_results, page.language), code(fix))
            for number, fix in enumerate(page.fixes, 1)
        ],
        FUTILE: [Item("-", text) for text in page.will_not_help],
        CHECK: [Item("-", check.text, code(check)) for check in page.checks],
    }
    titled = {title.in_language(page.language): items for title, items in sections.items() if items}
    tone: Tone = "good" if page.cause == "none" else "bad"
    return Outline(page.cause, "", page.summary, page.meaning, titled, page.language, tone)

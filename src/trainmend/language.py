"""The two languages that trainmend speaks, and the choice between them.

GREETING = Text("Hello, {name}", "你好，{name}")
GREETING.fill(name="Ada").in_language(choose_language(args.lang))
"""

import os
import sys
from typing import Literal, NamedTuple

Language = Literal["en", "zh"]
LANGUAGES: tuple[Language, ...] = ("en", "zh")


class Text(NamedTuple):
    """One message in both languages."""

    en: str
    zh: str

    def in_language(self, language: Language) -> str:
        return self.zh if language == "zh" else self.en

    def fill(self, **values: object) -> "Text":
        """Fill in `{name}` fields. A value that is itself a `Text` goes in in the matching language."""
        english = {name: value.en if isinstance(value, Text) else value for name, value in values.items()}
        chinese = {name: value.zh if isinstance(value, Text) else value for name, value in values.items()}
        return Text(self.en.format(**english), self.zh.format(**chinese))


def choose_language(requested: str | None = None) -> Language:
    """The language asked for, or else the locale's: Chinese for any Chinese locale, English for the rest."""
    name = requested or _locale_name()
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"


def _locale_name() -> str:
    for variable in ("LC_ALL", "LC_MESSAGES", "LANG"):
        if name := os.environ.get(variable):
            # As in gettext, LANGUAGE overrides any locale but C.
            return name if name in ("C", "POSIX") else os.environ.get("LANGUAGE") or name
    if sys.platform == "win32":
        import locale

        return locale.getlocale()[0] or ""
    return os.environ.get("LANGUAGE", "")

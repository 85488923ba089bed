"""Logs for the tests, and short ways to read an answer."""

from pathlib import Path

import trainmend
from trainmend.diagnosis import diagnose
from trainmend.logs import Log, read_facts

LOGS = Path(__file__).parent / "logs"
LABELLED = Path(__file__).parent / "labelled"
TORCH = "/venv/lib/python3.12/site-packages/torch"


def sample(name):
    return (LOGS / f"{name}.log").read_text(encoding="utf-8")


def explain(text, lang="en"):
    return trainmend.explain(text + "\n", lang=lang)


def explain_job(text, job):
    facts = read_facts([Log.from_text(text, "stderr")], allow_empty=True)
    facts.job = job
    return diagnose(facts, "en")


def traceback(exception, *frames):
    """Frames are (path, function, code), below a call in the user's train.py at line 9."""
    lines = ["Traceback (most recent call last):"]
    for number, (path, function, code) in enumerate([("train.py", "<module>", "main()"), *frames], 9):
        lines += [f'  File "{path}", line {number}, in {function}', f"    {code}"]
    return "\n".join([*lines, exception, ""])


def lose_newlines(text):
    return " ".join(text.split())


def alternatives(diagnosis):
    return [alternative.cause for alternative in diagnosis.alternatives]


def advice(diagnosis):
    return "\n".join(f"{fix.text}\n{fix.code}" for fix in diagnosis.fixes)

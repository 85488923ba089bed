"""The catalogue is whole, in both languages, and its page in the docs is current.

To rewrite the page: python tests/explain/test_catalogue.py
"""

import ast
import re
from pathlib import Path
from string import Formatter

import trainmend
from trainmend.diagnosis.catalogue import CAUSES
from trainmend.diagnosis.harmless import NOISE
from trainmend.diagnosis.symptoms import SYMPTOMS
from trainmend.facts import Kind
from trainmend.logs.signatures import SIGNATURES

PAGE = Path(__file__).parents[2] / "docs" / "causes.md"
PROMISED = {
    "gpu-memory": "activations model-state oversized-tensor other-process fragmentation leak preallocation "
    "resident-data",
    "host-memory": "exhausted shared-memory",
    "data": "missing-path empty-batch empty-dataset unreadable-file label-range inconsistent-shape "
    "bad-annotation stalled",
    "model": "shape-mismatch dtype-mismatch device-mismatch checkpoint-mismatch checkpoint-corrupt autograd",
    "env": "driver gpu-architecture library-version missing-library no-gpu-used download extension-build "
    "unsupported-operator",
    "distributed": "rank-mismatch rendezvous transport device-assignment",
    "code": "error config",
    "disk": "full",
    "numeric": "non-finite",
    "hardware": "fault",
    "job": "killed",
}


def causes_page():
    lines = [
        "# Causes",
        "",
        "<!-- Written by `python tests/explain/test_catalogue.py` from the catalogue. -->",
        "",
        "Every answer names one of these. A diagnosis adds the run's own figures, and the commands for its",
        "framework. `gpu-memory.activations` also gets recomputation, which keeps the batch, as its first "
        "fix.",
    ]
    for cause in CAUSES.values():
        lines += ["", f"## `{cause.name}`", "", f"**{cause.summary.en}** {cause.meaning.en}"]
        lines += ["", f"**{cause.summary.zh}** {cause.meaning.zh}"]
        advice = [fix.text.en + (" *Changes results.*" if fix.changes_results else "") for fix in cause.fixes]
        advice += [f"*Will not help:* {text.en}" for text in cause.will_not_help]
        lines += ["", *(f"- {item}" for item in advice)] if advice else []
    return "\n".join([*lines, ""])


def literal_texts():
    for path in Path(trainmend.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_text = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Text"
            if is_text and all(isinstance(argument, ast.Constant) for argument in node.args):
                yield tuple(argument.value for argument in node.args)


def fields(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name}


def test_no_promised_name_is_missing():
    names = {f"{group}.{name}" for group, names in PROMISED.items() for name in names.split()}
    assert names | {"none", "unknown"} <= set(CAUSES)


def test_every_symptom_has_a_signature_and_a_cause():
    assert {signature.kind for signature in SIGNATURES} == set(Kind)
    assert {meaning.cause for meaning in SYMPTOMS.values()} <= set(CAUSES)
    assert {signature.says["topic"] for signature in SIGNATURES if signature.kind is Kind.NOISE} == set(NOISE)


def test_every_message_is_in_both_languages_with_the_same_fields():
    texts = list(literal_texts())
    assert len(texts) > len(CAUSES)
    for english, chinese in texts:
        assert fields(english) == fields(chinese), english
        if len(english.split()) > 3:
            assert re.search("[\u4e00-\u9fff]", chinese), english


def test_the_page_of_causes_is_current():
    assert PAGE.read_text(encoding="utf-8") == causes_page()


if __name__ == "__main__":
    PAGE.write_text(causes_page(), encoding="utf-8")

"""However a log was saved or pasted, it gets the clean log's answer."""

import gzip
import re

import pytest
from explain.samples import LOGS, explain, lose_newlines, sample
from hypothesis import given, settings
from hypothesis import strategies as st

import trainmend
from trainmend.logs import reading
from trainmend.logs.signatures import SIGNATURES

NAMES = sorted(path.stem for path in LOGS.glob("*.log"))
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def each_line(form):
    return lambda text: "".join(form.format(line) for line in text.splitlines())


PREFIXES = ["{}\n", "[rank3]: {}\n", "2024-05-01T10:00:00.123456Z {}\n", "7: {}\n", "(Trainer pid=41) {}\n"]
MANGLINGS = {
    "colour": lambda text: re.sub(r"(\w+Error|File)", "\x1b[1;31m\\1\x1b[0m", text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "unindented": lambda text: re.sub(r"(?m)^ +", "", text),
    "newlines-lost": lose_newlines,
    "progress-bar": lambda text: "  0%|   | 0/9\r 11%|#  | 1/9\r" + text,
    "fenced": lambda text: f"求助，日志如下：\n```\n{text}\n```\n谢谢",
    "no-break-spaces": lambda text: text.replace("  ", "\xa0 "),
}


def gist(answer):
    place = answer.location and (answer.location.file, answer.location.line)
    return answer.cause, answer.confidence, answer.notes, place, answer.fixes, answer.alternatives


@quick
@given(
    st.sampled_from(NAMES), st.sampled_from(PREFIXES), st.sets(st.sampled_from(list(MANGLINGS)), max_size=3)
)
def test_mangling_does_not_change_the_answer(name, prefix, manglings):
    text = sample(name)
    if "newlines-lost" not in manglings:
        text = each_line(prefix)(text)
    for mangling in sorted(manglings):
        text = MANGLINGS[mangling](text)
    assert gist(explain(text)) == gist(explain(sample(name)))


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("gbk"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: gzip.compress(text.encode())[:-8],
        lambda text: b"\0" * 9000 + text.encode(),
    ],
    ids=["bom", "utf-16", "gbk", "gzip", "unfinished-gzip", "hole"],
)
def test_any_usual_encoding_is_read(tmp_path, encode):
    path = tmp_path / "log"
    path.write_bytes(encode(sample("cpu-allocator").replace("fit words", "训练")))
    assert trainmend.explain(path).location.file.endswith("/训练.py")


def test_one_bad_byte_does_not_garble_the_rest(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"caf\xe9s\n" + sample("cpu-allocator").replace("fit words", "训练").encode())
    assert trainmend.explain(path).location.file.endswith("/训练.py")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mangle", [str, lose_newlines, MANGLINGS["crlf"], MANGLINGS["progress-bar"]])
def test_evidence_is_a_short_excerpt_of_the_line_that_it_names(name, mangle):
    text = mangle(sample(name))
    answer = explain(text)
    assert answer.evidence
    for cited in (*answer.evidence, *answer.harmless):
        assert cited.text in text.split("\n")[cited.line - 1]
        assert 0 < len(cited.text) <= 220


@quick
@given(st.sampled_from(NAMES), st.integers(0, 3000), st.integers(500, 9000))
def test_block_boundaries_do_not_matter(name, filler, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BLOCK_SIZE", block_size)
        answer = explain("warming up\n" * filler + sample(name) + "-\n" * 5000)
    clean = explain(sample(name))
    assert gist(answer) == gist(clean)
    assert answer.evidence[0].line == clean.evidence[0].line + filler


ANCHORS = [anchor for signature in SIGNATURES for anchor in signature.anchors]
SCRAPS = [
    'File "a.py", line 3, in f',
    "Traceback (most recent call last):",
    "KeyError: ",
    "\n",
    "0",
    " 9 GiB",
]


@quick
@given(st.lists(st.sampled_from(ANCHORS) | st.sampled_from(SCRAPS) | st.text(max_size=5), max_size=25))
def test_any_text_gets_an_answer(pieces):
    assert explain("a log with enough plain words in it to count as text\n" * 30 + "".join(pieces)).summary

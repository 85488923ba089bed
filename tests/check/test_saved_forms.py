"""However a file was saved, it gives the clean file's result."""

import io
import json

import pytest
from check import sets
from check.sets import check, found, image, write
from hypothesis import given, settings
from hypothesis import strategies as st

from trainmend.datasets.files import elements

NAMES = ["a/0.jpg", "a/my cat 1.JPG", "猫/橘猫 (2).jpeg", "a/3, copy.jpg", "a/4.jpg", "狗/5.png"]
ENCODINGS = ["utf-8", "utf-8-sig", "gbk", "utf-16"]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    root = tmp_path_factory.mktemp("pets")
    for name in NAMES:
        image(root / name)
    return root


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    separator=st.sampled_from([" ", "\t", ",", ", ", ";", "   "]),
    ending=st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]),
    encoding=st.sampled_from(ENCODINGS),
    slash=st.sampled_from("/\\"),
    start=st.sampled_from(["", "./"]),
    quote=st.sampled_from(["", '"']),
    header=st.sampled_from([(), ("path", "label"), ("图片", "标签")]),
    order=st.sampled_from([1, -1]),
)
def test_a_list(pets, separator, ending, encoding, slash, start, quote, header, order):
    names = [*NAMES, "猫/没有.jpg", NAMES[0]]
    rows = [(quote + (start + name).replace("/", slash) + quote, str(n % 2)) for n, name in enumerate(names)]
    rows[-1] = rows[-1][0], "5"
    text = "".join(separator.join(row[::order]) + ending for row in filter(None, [header, *rows]))
    result = check(write(pets / "all.txt", text.encode(encoding)), classes=2)
    lines = [(row + bool(header)) * (2 if ending == "\n\n" else 1) + 1 for row in (6, 7)]
    assert result.samples == 8
    assert [(finding.kind, finding.line) for finding in result.findings] == [
        ("missing-file", lines[0]),
        ("label-range", lines[1]),
    ]
    assert result.findings[0].image == str(pets / "猫/没有.jpg")


@pytest.mark.parametrize("make", [sets.coco, sets.yolo, sets.voc, sets.voc_lists, sets.jsonl, sets.csv])
@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_every_format_from_windows(make, encoding, tmp_path):
    for path, data in sets.contents(make(tmp_path)).items():
        if path.suffix != ".jpg":
            text = data.decode().replace("\n", "\r\n\r\n").replace("dog", "小狗").replace("review", "很好")
            write(
                path, (text.replace("/", "\\") if path.suffix in (".txt", ".yaml") else text).encode(encoding)
            )
    result = check(tmp_path)
    assert (result.samples, result.classes, result.findings) == (12, 2, ())


@pytest.mark.parametrize("make", [sets.folders, sets.yolo, sets.voc, sets.masks])
def test_upper_case_extensions(make, tmp_path):
    for path in list(make(tmp_path).rglob("*.[jp][pn]g")):
        path.rename(path.with_suffix(path.suffix.upper()))
    assert (check(tmp_path).samples, found(tmp_path)) == (12, [])


def test_a_listed_name_in_the_wrong_case_is_missing_and_the_right_one_is_given(tmp_path):
    (sets.lists(tmp_path) / "images/3.jpg").rename(tmp_path / "images/3.JPG")
    if not (tmp_path / "images/3.jpg").exists():
        assert check(tmp_path).findings[0].message.endswith("3.jpg does not exist, but 3.JPG does")


def test_a_short_gbk_file_that_is_partly_valid_utf_8(tmp_path):
    for path in sets.voc(tmp_path).glob("Annotations/*.xml"):
        text = path.read_text().replace("cat", "猫").replace("dog", "小猫小狗")
        write(path, text.replace("<annotation>", "<annotation><folder>猫图片</folder>").encode("gbk"))
    assert check(tmp_path).errors == 0


def test_a_gbk_name_that_is_valid_utf_8_is_the_same_class(tmp_path):
    for path in [sets.voc_lists(tmp_path) / "label_list.txt", *tmp_path.glob("Annotations/*.xml")]:
        write(path, path.read_text().replace("cat", "猫").replace("dog", "狗").encode("gbk"))
    assert (check(tmp_path).classes, found(tmp_path)) == (2, [])


def test_labels_as_numpy_saves_them(tmp_path):
    for label in range(2):
        sets.replace(
            (tmp_path if label else sets.csv(tmp_path)) / "train.csv", f",{label}\n", f",{label * 7:e}\n"
        )
    assert [kind for kind, *_ in found(tmp_path / "train.csv", classes=2)] == ["label-range"] * 4 + [
        "empty-class"
    ]


def test_a_row_of_titles_above_the_header(tmp_path):
    sets.set_line(sets.csv(tmp_path) / "train.csv", 1, "Input,Output\ntext,label")
    assert (check(tmp_path).samples, found(tmp_path)) == (12, [])


def test_an_array_saved_as_json_lines(tmp_path):
    records = [{"text": f"review {number}", "label": number % 2} for number in range(4)]
    result = check(write(tmp_path / "a.jsonl", json.dumps(records, indent=1)))
    assert (result.format, result.samples, result.findings) == ("json", 4, ())


def test_a_quoted_field_may_span_lines(tmp_path):
    sets.set_line(sets.csv(tmp_path) / "train.csv", 2, '"two\nlines, ""quoted""",0\nbad,7')
    assert found(tmp_path, classes=2) == [("label-range", "train.csv", 4)]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=40),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


class Trickle(io.StringIO):
    def __init__(self, text, size):
        super().__init__(text)
        self.size = size

    def read(self, _):
        return super().read(self.size)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(max_size=3), VALUES), st.sampled_from([None, 1]), st.integers(1, 40))
def test_streamed_json_is_the_same_wherever_the_reads_end(document, indent, size):
    text = json.dumps(document, indent=indent)
    read = list(elements.Elements(Trickle(text, size)))
    arrays = {key: value for key, value in document.items() if isinstance(value, list)}
    assert [(element.key, element.value) for element in read] == [(k, v) for k in arrays for v in arrays[k]]
    for element in read:
        assert json.loads(text[element.start : element.end]) == element.value
        assert element.line == text.count("\n", 0, element.start) + 1
    with pytest.raises(elements.BrokenJsonError):
        list(elements.Elements(Trickle(text[: len(text) * size // 41], size)))

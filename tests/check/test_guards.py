"""What would hang a reader or exhaust its memory is refused, and the check goes on."""

import os
import struct
import zlib

import pytest
from check import sets
from check.sets import check, encoded, found, picture, write
from hypothesis import given, settings
from hypothesis import strategies as st

from trainmend import TrainmendError

ANOTHER = ("empty-image", "train/dog/3.jpg", None)


@pytest.fixture
def pets(tmp_path):
    write(sets.folders(tmp_path) / ANOTHER[1], b"")
    return tmp_path


@pytest.mark.parametrize("target", [".", "..", "../..", "link"])
def test_a_symlink_loop(pets, target):
    (pets / "train/cat/link").symlink_to(target)
    assert found(pets) == [ANOTHER, ("symlink-loop", "train/cat/link", None)]
    assert check(pets).samples == 12


def test_links_that_fan_out_without_a_loop(pets, tmp_path_factory):
    below = tmp_path_factory.mktemp("level")
    for _ in range(25):
        below, inner = tmp_path_factory.mktemp("level"), below
        for name in "ab":
            (below / name).symlink_to(inner)
    (pets / "train/cat/link").symlink_to(below)
    assert {kind for kind, *_ in found(pets)} == {"empty-image", "symlink-loop"}


def test_a_linked_folder_is_followed(pets, tmp_path_factory):
    (pets / "train/dog").rename(moved := tmp_path_factory.mktemp("disk") / "dog")
    (pets / "train/dog").symlink_to(moved)
    assert found(pets) == [ANOTHER]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (os.mkfifo, "unreadable-file"),
        (lambda path: path.symlink_to(path.name), "unreadable-file"),
        (lambda path: path.symlink_to("gone.jpg"), "missing-file"),
    ],
)
def test_an_image_that_is_no_file(pets, make, kind):
    make(pets / "train/cat/a.jpg")
    assert set(found(pets)) == {ANOTHER, (kind, "train/cat/a.jpg", None)}


def huge(format):
    data = encoded(picture(), format)
    if format == "JPEG":
        return data.replace(struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 60_000, 60_000))
    if format == "BMP":
        return data[:18] + struct.pack("<II", 60_000, 60_000) + data[26:]
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_an_image_past_the_pixel_limit(pets, format):
    write(pets / "train/cat/0.jpg", huge(format))
    assert found(pets) == [ANOTHER, ("too-many-pixels", "train/cat/0.jpg", None)]
    assert "178,956,970" in check(pets).findings[1].message


def test_the_pixel_limit_can_be_set(pets):
    assert [check(pets, max_pixels=limit).errors for limit in (64 * 48, 64 * 48 - 1)] == [1, 12]


@pytest.mark.parametrize(
    "entities",
    [
        '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)),
        '<!ENTITY e9 SYSTEM "0.xml">',
    ],
    ids=["bomb", "external"],
)
def test_xml_entities(entities, tmp_path):
    bomb = f"<!DOCTYPE annotation [{entities}]><annotation><filename>&e9;</filename></annotation>"
    write(sets.voc(tmp_path) / "Annotations/3.xml", bomb)
    write(tmp_path / "JPEGImages/4.jpg", b"")
    assert found(tmp_path) == [
        ("empty-image", "JPEGImages/4.jpg", None),
        ("malformed", "Annotations/3.xml", 1),
    ]


def test_yaml_aliases_are_not_expanded_and_its_tags_not_run(tmp_path):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    write(sets.yolo(tmp_path) / "data.yaml", f"a0: &a0 [x]\n{levels}train: images/train\nnames: [*a12, *a12]")
    assert check(tmp_path).samples == 8
    write(tmp_path / "data.yaml", f"train: a\nnames: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    assert found(tmp_path) == [("malformed", "data.yaml", 2)]
    assert not (tmp_path / "ran").exists()


def test_json_nested_without_end(tmp_path):
    sets.set_line(sets.jsonl(tmp_path) / "train.jsonl", 4, "[" * 200_000)
    assert found(tmp_path) == [("malformed", "train.jsonl", 4)]


@pytest.mark.parametrize("make", [sets.lists, sets.coco, sets.yolo, sets.voc, sets.jsonl, sets.csv])
@settings(max_examples=8, derandomize=True, deadline=None)
@given(random=st.randoms(use_true_random=True))
def test_garbled_annotations_give_findings_or_a_refusal(make, random, tmp_path_factory):
    root = make(tmp_path_factory.mktemp("garbled"))
    noise = [b"", b"\0", b"\xff", b'"', b"\n", b",", b"[", b"{}", b"-", b"1e999", b"9" * 30, b"null", b"/"]
    for path, data in sorted(sets.contents(root).items()):
        if path.suffix != ".jpg":
            at = random.randrange(len(data))
            write(path, data[:at] + random.choice(noise) + data[at + random.randrange(4) :])
    before = sets.contents(root)
    try:
        said = str(check(root, batch_size=2, write_clean=tmp_path_factory.mktemp("clean")))
    except TrainmendError as error:
        said = str(error)
    assert str(root) in said
    assert sets.contents(root) == before

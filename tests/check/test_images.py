"""Files that do not decode, and images that are unlike the rest."""

import io
import os
import shutil
import struct
import subprocess
import sys

import pytest
from check import sets
from check.sets import check, encoded, found, picture, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from trainmend.datasets.images.decoding import inspect
from trainmend.datasets.images.picture import MOST_PIXELS
from trainmend.datasets.images.pool import Pool

JPEG, PNG = encoded(picture()), encoded(picture(), "PNG")
CODINGS = {
    "baseline": JPEG,
    "progressive": encoded(picture(), progressive=True),
    "cmyk": encoded(picture(mode="CMYK")),
    "png": PNG,
    "palette": encoded(picture(mode="P"), "PNG"),
    **{name: encoded(picture(), name) for name in ("BMP", "WEBP", "GIF", "TIFF")},
}
BAD_FILES = {
    "empty": ("empty-image", b""),
    "cut": ("truncated-image", JPEG[:-300]),
    "no-end-marker": ("truncated-image", JPEG[:-2]),
    "cut-png": ("truncated-image", PNG[:-300]),
    "cut-and-closed": ("damaged-image", JPEG[:-300] + b"\xff\xd9"),  # Pillow takes this, and the next two
    "bytes-before-a-marker": ("damaged-image", JPEG[:-2] + bytes(40) + JPEG[-2:]),
    "png-checksum": ("damaged-image", PNG[:-16] + bytes(4) + PNG[-12:]),
    "header": ("damaged-image", JPEG[:4] + bytes(600) + JPEG[604:]),
    "page": ("not-an-image", b"\n<!DOCTYPE html><html><body>404</body></html>"),
    "pointer": ("not-an-image", b"version https://git-lfs.github.com/spec/v1\n"),
}


def flaw_of(data, folder):
    return inspect(str(write(folder / "a.jpg", data)), MOST_PIXELS, False).flaw


@pytest.mark.parametrize(("kind", "data"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named(kind, data, tmp_path):
    write(sets.folders(tmp_path) / "train/dog/3.jpg", data)
    assert found(tmp_path) == [(kind, "train/dog/3.jpg", None)]


@pytest.mark.parametrize("make", sets.WITH_IMAGES)
def test_every_format_has_its_images_decoded(make, tmp_path):
    (path,) = make(tmp_path).rglob("3.jpg")
    write(path, JPEG[:-300])
    (finding,) = check(tmp_path).findings
    assert (finding.cause, finding.severity, finding.file) == ("data.unreadable-file", "error", str(path))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (sets.lists, ("missing-file", "train_list.txt", 4)),
        (sets.coco, ("missing-file", "annotations/instances_train2017.json", 5)),
        (sets.mask_lists, ("missing-file", "train.txt", 4)),
        (sets.voc_lists, ("missing-file", "train.txt", 4)),
        (sets.voc, ("no-image", "Annotations/3.xml", 2)),
        (sets.yolo, ("no-image", "labels/train/3.txt", None)),
        (sets.yolo_folders, ("no-image", "labels/train/3.txt", None)),
        (sets.masks, ("no-image", "masks/train/3.png", None)),
    ],
)
def test_a_missing_image_is_blamed_on_what_names_it(make, expected, tmp_path):
    next(make(tmp_path).rglob("3.jpg")).unlink()
    assert found(tmp_path) == [expected]


@pytest.mark.parametrize("coding", CODINGS)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(share=st.floats(0, 0.98))
def test_a_file_cut_anywhere_is_caught(coding, share, tmp_path_factory):
    data, folder = CODINGS[coding], tmp_path_factory.getbasetemp()
    assert flaw_of(data, folder) is None
    assert flaw_of(data[: int(len(data) * share)], folder)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("coding", CODINGS)
@settings(max_examples=100, derandomize=True, deadline=None)
@given(share=st.floats(0, 1), noise=st.binary(min_size=1, max_size=6))
def test_nothing_passes_that_pillow_would_refuse(coding, share, noise, tmp_path_factory):
    data = bytearray(CODINGS[coding])
    at = int(share**3 * (len(data) - len(noise)))  # mostly in the header
    data[at : at + len(noise)] = noise
    if flaw_of(bytes(data), tmp_path_factory.getbasetemp()) is None:
        assert Image.open(io.BytesIO(data)).convert("RGB").width


@pytest.mark.parametrize(
    "data",
    [
        JPEG + b"a phone's trailer",
        PNG,
        encoded(picture(), "MPO", save_all=True, append_images=[picture(1)]),
        encoded(picture(), exif=b"Exif\0\0broken"),
        encoded(picture(size=(1, 1))),
    ],
    ids=["trailer", "png-named-jpg", "mpo", "broken-exif", "one-pixel"],
)
def test_what_loaders_take_is_no_fault(data, tmp_path):
    assert flaw_of(data, tmp_path) is None


def test_a_tiff_of_many_bands_is_sound_unless_it_is_cut(tmp_path):
    tags = {256: 4, 257: 4, 258: 16, 259: 1, 262: 1, 273: 200, 277: 13, 278: 4, 279: 416}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    data = (b"II*\0" + struct.pack("<IH", 8, len(tags)) + table).ljust(616, b"\0")
    assert (flaw_of(data, tmp_path), flaw_of(data[:-9], tmp_path)) == (None, "truncated")


@pytest.mark.parametrize(
    ("mode", "format", "word"), [("L", "JPEG", "grey"), ("CMYK", "JPEG", "CMYK"), ("I;16", "PNG", "16-bit")]
)
def test_an_odd_mode_among_rgb_is_a_warning(mode, format, word, tmp_path):
    odd = write(sets.folders(tmp_path) / "train/dog/3.jpg", encoded(Image.new(mode, (9, 9)), format))
    (finding,) = check(tmp_path).findings
    assert (finding.kind, finding.severity, finding.file) == ("odd-mode", "warning", str(odd))
    assert word in finding.message


def test_a_set_that_is_all_grey_is_sound(tmp_path):
    for path in list(sets.folders(tmp_path).rglob("*.jpg")):
        sets.image(path, mode="L")
    assert found(tmp_path) == []


@pytest.mark.parametrize("make", [sets.coco, sets.voc, sets.masks])
@pytest.mark.parametrize(
    ("size", "orientation", "expected"),
    [((64, 48), 6, ["exif-rotation"]), ((48, 64), 8, ["exif-rotation"]), ((64, 48), 3, [])],
)
def test_exif_rotation_is_held_to_the_annotated_size(make, size, orientation, expected, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(next(make(tmp_path).rglob("3.jpg")), encoded(picture(size=size), exif=exif))
    assert [kind for kind, *_ in found(tmp_path)] == expected


@pytest.mark.parametrize("make", sets.WITH_IMAGES)
def test_an_image_in_two_splits_is_found_whatever_its_name_and_metadata(make, tmp_path):
    trained, held_out = (next(make(tmp_path).rglob(f"{number}.jpg")) for number in (3, 9))
    data = trained.read_bytes()
    write(held_out, data[:2] + b"\xff\xfe\0\6note" + data[2:])
    (finding,) = check(tmp_path).findings
    assert (finding.cause, finding.severity, finding.file) == ("data.leakage", "warning", str(held_out))
    assert str(trained) in finding.message


def test_a_decoder_that_dies_costs_only_its_own_file(tmp_path):
    answers = {}
    path = str(write(tmp_path / "a.jpg", JPEG))
    with Pool() as pool:
        pool.ask(("look_for", path), lambda answer: answers.update(before=answer))
        pool.ask(("look_for", _Fatal()), lambda answer: answers.update(fatal=answer))
        pool.ask(("inspect", path, MOST_PIXELS, False), lambda answer: answers.update(after=answer))
        pool.wait()
    assert (answers["before"].flaw, answers["fatal"], answers["after"].size) == (None, None, (64, 48))


class _Fatal:
    def __reduce__(self):
        return os._exit, (1,)


def test_a_script_needs_no_guard_and_its_pillow_settings_hide_nothing(tmp_path):
    write(sets.folders(tmp_path / "pets") / "train/dog/3.jpg", CODINGS["BMP"][:-300])
    shutil.copy(write(tmp_path / "pets/pickle.py", "raise SystemExit"), tmp_path / "pets/PIL.py")
    source = (
        "import os, trainmend, PIL.ImageFile\nPIL.ImageFile.LOAD_TRUNCATED_IMAGES = True\n"
        "os.chdir('pets')\nprint(trainmend.check('.').errors)"
    )
    assert subprocess.check_output([sys.executable, write(tmp_path / "a.py", source)], cwd=tmp_path) == b"1\n"

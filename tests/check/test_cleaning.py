"""`--write-clean` writes new files, with every sound sample and no other."""

import json

import pytest
from check import sets
from check.sets import check, set_line, write

from trainmend import TrainmendError


@pytest.mark.parametrize("make", sets.WITH_IMAGES)
def test_the_copy_is_sound_and_the_originals_are_untouched(make, tmp_path):
    write(next(make(tmp_path).rglob("3.jpg")), b"")
    before = sets.contents(tmp_path)
    result = check(tmp_path, write_clean=tmp_path / ("clean.json" if make is sets.coco else "clean.txt"))
    after = sets.contents(tmp_path)
    assert {str(path) for path in after.keys() - before.keys()} == set(result.written)
    assert before.items() <= after.items()
    roots = [tmp_path / f"{split}2017" if make is sets.coco else None for split in ("train", "val")]
    copies = [check(path, image_root=root) for path, root in zip(result.written, roots, strict=True)]
    assert [(copy.samples, copy.findings) for copy in copies] == [(7, ()), (4, ())]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_the_kept_lines_keep_their_bytes(encoding, tmp_path):
    lines = ["文本,label\r\n", '"很好,\n真的",1\r\n', '"不好,\n真的",9\r\n', "\r\n", "一般,0"]
    check(
        write(tmp_path / "a.csv", "".join(lines).encode(encoding)), classes=2, write_clean=tmp_path / "b.csv"
    )
    del lines[2]
    assert (tmp_path / "b.csv").read_bytes() == "".join(lines).encode(encoding)


@pytest.mark.parametrize("bad", [0, 3, 7])
def test_coco_loses_a_bad_annotation_and_an_image_that_has_no_other(bad, tmp_path):
    document = {"info": {"year": 2024}, **sets.coco_document()}
    document["annotations"].append(document["annotations"][5] | {"id": 999, "bbox": [1, 1, 0, 0]})
    document["annotations"][bad]["category_id"] = 9
    path = write(sets.coco(tmp_path) / "annotations/instances_train2017.json", json.dumps(document, indent=1))
    check(path, write_clean=tmp_path / "clean.json")
    del document["annotations"][-1], document["annotations"][bad], document["images"][bad]
    assert json.loads((tmp_path / "clean.json").read_text()) == document


@pytest.mark.parametrize("make", [sets.yolo, sets.yolo_folders])
def test_yolo_gets_a_description_if_the_name_asks_for_one(make, tmp_path):
    write(make(tmp_path) / "labels/train/3.txt", "1 2 3")
    check(tmp_path, write_clean=tmp_path / "clean.yaml")
    copy = check(tmp_path / "clean.yaml")
    assert (copy.splits, copy.classes, copy.findings) == ({"train": 7, "val": 4}, 2, ())


def test_a_clean_list_of_ids_is_not_blamed_for_what_it_leaves_out(tmp_path):
    (sets.voc(tmp_path) / "JPEGImages/3.jpg").unlink()
    sets_folder = tmp_path / "ImageSets/Main"
    assert check(sets_folder / "train.txt", write_clean=sets_folder / "clean.txt").errors == 1
    assert check(sets_folder / "clean.txt").findings == ()


def test_samples_with_warnings_stay(tmp_path):
    sets.image(sets.lists(tmp_path) / "images/3.jpg", mode="L")
    assert check(tmp_path / "train_list.txt", write_clean=tmp_path / "clean.txt").warnings == 1
    assert (tmp_path / "clean.txt").read_bytes() == (tmp_path / "train_list.txt").read_bytes()


@pytest.mark.parametrize("name", ["train_list.txt", "link.txt", "images/3.jpg", ".", "clean.txt"])
def test_nothing_is_overwritten(name, tmp_path):
    set_line(sets.lists(tmp_path) / "train_list.txt", 4, "gone.jpg 1")
    (tmp_path / "link.txt").symlink_to("train_list.txt")
    write(tmp_path / "clean.val.txt", "mine")
    before = sets.contents(tmp_path)
    with pytest.raises(TrainmendError, match="will not be overwritten"):
        check(tmp_path, write_clean=tmp_path / name)
    assert sets.contents(tmp_path) == before


def test_half_a_file_gets_no_copy(tmp_path):
    path = sets.coco(tmp_path) / "annotations/instances_train2017.json"
    result = check(write(path, path.read_text()[:-90]), write_clean=tmp_path / "clean.json")
    assert not result.written
    assert not (tmp_path / "clean.json").exists()
    assert "does not parse" in result.notes[0]

"""Sound data sets are recognised, however they are laid out, and have no findings."""

import json
import shutil

import pytest
from check import sets
from check.sets import check, found, image, mask, write

from trainmend import TrainmendError


@pytest.mark.parametrize("make", sets.FORMATS)
def test_a_sound_set_has_no_findings(make, tmp_path):
    result = check(make(tmp_path))
    assert (result.format, result.splits) == (sets.FORMATS[make], {"train": 8, "val": 4})
    assert (result.findings, result.notes) == ((), ())


@pytest.mark.parametrize("make", sets.FORMATS)
def test_litter_and_the_place_of_the_call_change_nothing(make, tmp_path, monkeypatch):
    root = make(tmp_path / "我的 data")
    for folder in [root, *filter(lambda path: path.is_dir(), root.rglob("*"))]:
        for name in (".DS_Store", "Thumbs.db", "._0.jpg", ".ipynb_checkpoints/0.txt", "__MACOSX/0.jpg"):
            write(folder / name, b"\0\5\x16\7")
    write(root / "README.txt", "Pets, as of May.\nSee 0.jpg for an example.\n")
    monkeypatch.chdir(root)
    for path in (".", "../我的 data/", ".."):
        result = check(path)
        assert (result.format, result.samples, result.findings) == (sets.FORMATS[make], 12, ())


@pytest.mark.parametrize(
    ("make", "path", "format"),
    [
        (sets.folders, "train", "class-folders"),
        (sets.lists, "train_list.txt", "list"),
        (sets.coco, "annotations/instances_train2017.json", "coco"),
        (sets.voc, "ImageSets/Main/train.txt", "voc"),
        (sets.voc_lists, "train.txt", "voc"),
        (sets.mask_lists, "train.txt", "masks"),
        (sets.jsonl, "train.jsonl", "jsonl"),
        (sets.csv, "train.csv", "csv"),
    ],
)
def test_one_split_is_checked_alone(make, path, format, tmp_path):
    result = check(make(tmp_path) / path)
    assert (result.format, result.samples, result.findings) == (format, 8, ())


def test_a_short_list_among_class_folders_does_not_stand_for_them(tmp_path):
    write(sets.folders(tmp_path) / "blurred.txt", "train/cat/0.jpg\ntrain/dog/1.jpg\n")
    result = check(tmp_path)
    assert (result.format, result.samples) == ("class-folders", 12)
    assert "blurred.txt" in result.notes[0]


def test_a_list_for_validation_alone_does_not_hide_the_training_folders(tmp_path):
    write(sets.folders(tmp_path) / "val/val_annotations.txt", "cat/8.jpg\tcat\ndog/9.jpg\tdog\n")
    assert check(tmp_path).splits == {"train": 8, "val": 4}


def test_many_images_that_no_list_names_get_a_note(tmp_path):
    for number in range(9):
        image(tmp_path / "more" / f"{number}.jpg")
    (note,) = check(sets.lists(tmp_path)).notes
    assert note.endswith(f"not checked: 9, such as {tmp_path}/more/0.jpg.")


def test_class_folders_inside_images(tmp_path):
    for _, number, label in sets.SAMPLES:
        image(tmp_path / "images" / f"dish{number % 3}" / f"{number}{label}.jpg")
    write(tmp_path / "meta/classes.txt", "dish0\ndish1\ndish2\n")
    assert check(tmp_path).classes == 3


def test_voc_with_masks_as_well(tmp_path):
    for _, number, _ in sets.SAMPLES:
        for folder in ("SegmentationClass", "SegmentationObject"):
            mask(tmp_path / folder / f"{number}.png", size=(9, 9) if number == 3 else (64, 48))
    assert check(sets.voc(tmp_path)).samples == 12
    assert found(tmp_path) == [("mask-size", "SegmentationClass/3.png", None)]


def test_texts_that_mention_images_and_lie_beside_a_plot(tmp_path):
    image(tmp_path / "lengths.jpg")
    write(tmp_path / "train.csv", "id,text,label\n" + "".join(f"{n},see {n}.jpg,{n % 2}\n" for n in range(8)))
    result = check(tmp_path)
    assert (result.format, result.samples, result.errors) == ("csv", 8, 0)


def test_a_header_of_any_names(tmp_path):
    table = write(tmp_path / "a.csv", "src,tgt\n" + "".join(f"{n} cats,{n} Katzen\n" for n in range(8)))
    assert check(table).samples == 8


def test_row_numbers_and_codes_are_no_class_indices(tmp_path):
    rows = write(sets.lists(tmp_path) / "a.txt", "".join(f"{n + 1} images/{n}.jpg\n" for n in range(12)))
    codes = write(tmp_path / "b.txt", "".join(f"images/{n}.jpg {100 + n % 3}\n" for n in range(12)))
    assert [(check(path).classes, found(path)) for path in (rows, codes)] == [(None, []), (3, [])]


def test_a_roboflow_export(tmp_path):
    for split, number, label in sets.SAMPLES:
        folder = tmp_path / split.replace("val", "valid")
        image(folder / "images" / f"{number}_jpg.rf.a1.jpg")
        write(folder / "labels" / f"{number}_jpg.rf.a1.txt", f"{label} 0.1 0.1 0.9 0.1 0.5 0.8")
    write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['a', 'b']\n")
    result = check(tmp_path / "data.yaml")
    assert (result.samples, result.classes, result.findings) == (12, 2, ())


def test_yolo_with_keypoints_and_another_machines_path(tmp_path):
    sets.yolo(tmp_path)
    for labels in tmp_path.glob("labels/*/*.txt"):
        sets.replace(labels, "\n", " 0.5 0.5 2 0 0 0\n")
    sets.replace(tmp_path / "data.yaml", "names", "path: D:\\sets\\pets\nkpt_shape: [2, 3]\nnames")
    assert found(tmp_path) == []


def test_labels_beside_their_images(tmp_path):
    for _, number, label in sets.SAMPLES:
        image(tmp_path / f"{number}.jpg")
        write(tmp_path / f"{number}.txt", f"{label} 0.5 0.5 1 1\n")
    write(tmp_path / "classes.txt", "cat\ndog\n")
    result = check(tmp_path)
    assert (result.format, result.samples, result.findings) == ("yolo", 12, ())


def test_cityscapes_names(tmp_path):
    for split, number, _ in sets.SAMPLES:
        image(tmp_path / "leftImg8bit" / split / "ulm" / f"ulm_{number}_leftImg8bit.png")
        for ending, value in (("color", 90), ("instanceIds", 200), ("labelIds", 26), ("labelTrainIds", 1)):
            mask(tmp_path / "gtFine" / split / "ulm" / f"ulm_{number}_gtFine_{ending}.png", value)
    result = check(tmp_path, classes=2)
    assert (result.format, result.samples, result.findings) == ("masks", 12, ())


def test_a_table_of_names_without_extensions(tmp_path):
    for _, number, _ in sets.SAMPLES:
        image(tmp_path / "train_images" / f"a{number}.jpg")
    table = write(tmp_path / "train.csv", "id,label\n" + "".join(f"a{n},{c}\n" for _, n, c in sets.SAMPLES))
    result = check(table)
    assert (result.format, result.samples, result.classes, result.findings) == ("list", 12, 2, ())


def test_an_array_of_instructions(tmp_path):
    records = [{"instruction": f"Add {n} and 1.", "input": "", "output": str(n + 1)} for n in range(9)]
    result = check(write(tmp_path / "sums.json", json.dumps(records, indent=2)))
    assert (result.format, result.samples, result.findings) == ("json", 9, ())


def test_the_image_root_is_taken_where_the_files_give_none(tmp_path):
    listing = sets.lists(tmp_path / "a/b/c") / "train_list.txt"
    shutil.move(tmp_path / "a/b/c/images", tmp_path / "disk/images")
    lost = check(listing)
    assert {finding.kind for finding in lost.findings} == {"missing-file"}
    assert "--image-root" in lost.notes[0]
    assert found(listing, image_root=tmp_path / "disk") == []


@pytest.mark.parametrize(("make", "folder"), [(sets.voc, "JPEGImages"), (sets.yolo_folders, "images")])
def test_annotations_whose_images_are_all_gone(make, folder, tmp_path):
    shutil.rmtree(make(tmp_path) / folder)
    assert [kind for kind, *_ in found(tmp_path)].count("no-image") == 12


def test_a_coco_file_of_one_image_is_no_json_lines(tmp_path):
    image(tmp_path / "0.jpg")
    result = check(sets.write_coco(tmp_path, {key: items[:1] for key, items in sets.coco_document().items()}))
    assert (result.format, result.findings) == ("coco", ())


def test_two_roots_that_fit_alike_are_named(tmp_path):
    for copy in ("small", "large"):
        for number in range(4):
            image(tmp_path / copy / f"{number}.jpg")
    listing = write(tmp_path / "all.txt", "".join(f"{number}.jpg {number % 2}\n" for number in range(4)))
    (finding,) = check(listing).findings
    assert finding.kind == "ambiguous"
    assert all(str(tmp_path / copy) in finding.message for copy in ("small", "large"))
    assert found(listing, image_root=tmp_path / "small") == []


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.zip", b"PK\3\4\0\0"), ("settings.json", b'{"lr": 0.1}'), ("story.txt", b"Once upon a time.\n")],
)
def test_what_is_no_data_set_is_refused(name, content, tmp_path):
    for path in (write(tmp_path / name, content), tmp_path):
        with pytest.raises(TrainmendError, match="found no data set"):
            check(path)

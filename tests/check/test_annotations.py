"""Labels, boxes, ids, masks and lines that are wrong, each at its file and line."""

import json
import shutil
from math import nan

import pytest
from check import sets
from check.sets import check, found, replace, set_line, write

COCO = "annotations/instances_train2017.json"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("images/3.jpg 2", "label-range"),
        ("images/3.jpg -1", "label-range"),
        ("images/3.jpg", "malformed"),
        ("images/3.jpg dog", "malformed"),
        ("images/3.jpg 0.5", "malformed"),
        ("images/3.jpg 1images/4.jpg 0", "malformed"),
        ("1", "malformed"),
        ("images/3.jp", "malformed"),
        ("<<<<<<< HEAD", "malformed"),
    ],
)
@pytest.mark.parametrize("number", [1, 4])
def test_a_bad_line_of_a_list(line, kind, number, tmp_path):
    set_line(sets.lists(tmp_path) / "train_list.txt", number, line)
    assert found(tmp_path, classes=2) == [(kind, "train_list.txt", number)]


@pytest.mark.parametrize("line", ["images/{}.jpg", "images/{}.jpg nan", "images/{}.jpg0", "<p>Not found</p>"])
def test_a_split_in_which_every_line_is_bad(line, tmp_path):
    write(sets.lists(tmp_path) / "val_list.txt", "\n".join(map(line.format, range(8, 12))))
    assert [(file, line) for _, file, line in found(tmp_path)] == [("val_list.txt", n) for n in range(1, 5)]


@pytest.mark.parametrize("lacking", [1, 4, 7, 8])
def test_text_labels_are_missed_however_many_are_gone(lacking, tmp_path):
    rows = "".join(f"review {n},{'' if n < lacking else 0}\n" for n in range(8))
    assert check(write(tmp_path / "train.csv", "text,label\n" + rows)).errors == lacking
    assert check(write(tmp_path / "test.csv", "text,label\n" + rows.replace(",0", ","))).errors == 0


def test_a_class_count_that_nothing_was_held_to_is_a_warning(tmp_path):
    table = write(tmp_path / "a.csv", "text,mood\nso good,0\nso bad,1\nnot bad,9\n")
    assert found(table, classes=2) == [("no-labels", "a.csv", None)]
    set_line(table, 1, "")
    assert found(table, classes=2) == [("label-range", "a.csv", 4)]


def test_the_class_count_comes_from_a_file_or_from_the_other_labels(tmp_path):
    listing = sets.lists(tmp_path) / "train_list.txt"
    set_line(listing, 4, "images/3.jpg 17")
    assert found(tmp_path) == [("label-range", "train_list.txt", 4)]
    set_line(listing, 4, "images/3.jpg 2")
    assert found(tmp_path) == []
    write(tmp_path / "label_list.txt", "0 cat\n1 dog\n")
    assert found(tmp_path) == [("label-range", "train_list.txt", 4)]


@pytest.mark.parametrize("classes", [None, 2])
def test_classes_counted_from_one(classes, tmp_path):
    for listing in sets.lists(tmp_path).glob("*.txt"):
        replace(listing, " 0\n", " 2\n")
    result = check(tmp_path, classes=classes)
    assert {(finding.kind, finding.cause) for finding in result.findings} == {
        ("counted-from-one", "data.label-range")
    }
    assert [kind for kind, *_ in found(tmp_path, classes=3)] == ["empty-class"]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"bbox": [8, 8, 0, 16]}, "box-empty"),
        ({"bbox": [28, 8, -20, 16]}, "box-inverted"),
        ({"bbox": [50, 8, 20, 16]}, "box-outside"),
        ({"bbox": [-5, 8, 20, 16]}, "box-outside"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "box-not-normalised"),
        ({"bbox": [8, nan, 20, 16]}, "box-not-finite"),
        ({"bbox": [8, 8, 20]}, "malformed"),
        ({"bbox": ["8", "8", "20", "16"]}, "malformed"),
        ({"bbox": None}, "malformed"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, "malformed"),
        ({"segmentation": {"size": [64, 48], "counts": "0"}}, "mask-size"),
        ({"category_id": 3}, "label-range"),
        ({"id": 100}, "repeated-id"),
        ({"image_id": 77}, "no-image"),
        ({"bbox": [-0.4, 0, 64.8, 48]}, None),
        ({"segmentation": {"size": [48, 64], "counts": "0"}, "iscrowd": 1}, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_coco_annotation(change, kind, order, tmp_path):
    document = sets.coco_document()
    document["annotations"].append(document["annotations"][3] | {"id": 999} | change)
    sets.write_coco(sets.coco(tmp_path), dict(list(document.items())[::order]))
    assert found(tmp_path) == ([(kind, COCO, 20 if order == 1 else 14)] if kind else [])


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({"width": 60}, ["wrong-size"]),
        ({"file_name": None}, ["malformed"]),
        ({"id": 2}, ["no-image", "repeated-id"]),
    ],
)
def test_a_coco_image(change, kinds, tmp_path):
    document = sets.coco_document()
    document["images"][3] |= change
    sets.write_coco(sets.coco(tmp_path), document)
    assert found(tmp_path) == [(kind, COCO, 15 if kind == "no-image" else 5) for kind in kinds]


def test_in_a_coco_file_of_one_line_an_annotation_is_named_by_its_id(tmp_path):
    document = sets.coco_document()
    document["annotations"][3]["bbox"][2] = 0
    write(sets.coco(tmp_path) / COCO, json.dumps(document))
    assert check(tmp_path).findings[0].message.startswith("annotation 103 (3.jpg): ")


@pytest.mark.parametrize(("end", "line"), [('"image_id": 3', 15), ("{", 1)])
def test_a_coco_file_cut_short_is_one_fault(end, line, tmp_path):
    path = sets.coco(tmp_path) / COCO
    write(path, path.read_text().partition(end)[0])
    assert found(tmp_path) == [("malformed", COCO, line)]


@pytest.mark.parametrize(
    ("old", "new", "line"), [('{"images', '// mine\n{"images', 1), ('"categories"', "", 21)]
)
def test_a_coco_file_that_is_not_json_is_one_fault(old, new, line, tmp_path):
    replace(sets.coco(tmp_path) / COCO, old, new)
    assert found(tmp_path / COCO, tmp_path, classes=2) == [("malformed", COCO, line)]


def test_a_list_that_has_lost_its_labels_does_not_pass_in_silence(tmp_path):
    paths = "".join(f"images/{number}.jpg\n" for number in range(4))
    assert "gives no labels" in check(write(sets.lists(tmp_path) / "a.txt", paths)).notes[0]
    assert check(write(tmp_path / "b.csv", "path,label\n" + paths)).errors == 4
    assert check(write(tmp_path / "c.txt", paths + "images/5.jpg 0\n")).errors == 4


def test_an_image_id_that_is_text_in_one_place_only(tmp_path):
    replace(sets.coco(tmp_path) / COCO, '"image_id": 3', '"image_id": "3"')
    assert "one is text, and one a number" in check(tmp_path).findings[0].message


def test_categories_numbered_unlike_the_training_split(tmp_path):
    document = sets.coco_document("val")
    document["categories"] = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    sets.write_coco(sets.coco(tmp_path), document, "val")
    assert found(tmp_path) == [("label-range", COCO.replace("train", "val"), line) for line in (14, 15)]


def test_a_tab_in_yaml_is_an_error_and_the_check_goes_on(tmp_path):
    replace(sets.yolo(tmp_path) / "data.yaml", "  ", "\t")
    replace(tmp_path / "labels/train/3.txt", "1 ", "2 ")
    assert found(tmp_path) == [("malformed", "data.yaml", 4), ("label-range", "labels/train/3.txt", 1)]


def test_a_training_split_with_no_target_at_all_is_an_error(tmp_path):
    shutil.rmtree(sets.yolo(tmp_path) / "labels")
    assert found(tmp_path)[0] == ("no-samples", "images/train", None)


@pytest.mark.parametrize("make", [sets.yolo, sets.yolo_folders])
@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("1 0.5 0.5 0 0.2", "box-empty"),
        ("1 0.5 0.5 -0.2 0.2", "box-inverted"),
        ("1 0.95 0.5 0.4 0.2", "box-outside"),
        ("1 32 24 16 12", "box-not-normalised"),
        ("1 0.5 nan 0.2 0.2", "box-not-finite"),
        ("1 0.1 0.1 0.5 0.2 0.9 0.1 0.9 0.5 0.5 1.4", "box-outside"),
        ("1 0.5 0.5 0.2 0.21 0.4 0.4 0.1 0.1", "malformed"),
        ("9 0.5 0.5 0.2 0.2", "label-range"),
        ("1 0.5 0.5 0.2", "malformed"),
        ("1 0.5 0.5 0.2 0.2 0.93", "malformed"),
        ("dog 0.5 0.5 0.2 0.2", "malformed"),
    ],
)
def test_a_yolo_line(make, line, kind, tmp_path):
    replace(make(tmp_path) / "labels/train/3.txt", "\n", f"\n{line}\n")
    assert found(tmp_path) == [(kind, "labels/train/3.txt", 2)]


@pytest.mark.parametrize("make", [sets.voc, sets.voc_lists])
@pytest.mark.parametrize(
    ("old", "new", "kind", "line"),
    [
        (">28<", ">8<", "box-empty", 4),
        (">28<", ">2<", "box-inverted", 4),
        (">28<", ">80<", "box-outside", 4),
        (">28<", ">NaN<", "box-not-finite", 4),
        (">28<", "><", "malformed", 4),
        ("</object>", "", "malformed", 5),
        (">64<", ">0<", "wrong-size", 3),
    ],
)
def test_a_voc_file(make, old, new, kind, line, tmp_path):
    replace(make(tmp_path) / "Annotations/3.xml", old, new)
    assert found(tmp_path) == [(kind, "Annotations/3.xml", line)]


def test_a_voc_name_that_is_no_class(tmp_path):
    replace(sets.voc_lists(tmp_path) / "Annotations/3.xml", "dog", "Dog")
    assert found(tmp_path) == [("label-range", "Annotations/3.xml", 4)]


@pytest.mark.parametrize(("line", "kind"), [("2", "repeated-id"), ("77", "missing-file")])
def test_a_voc_list_of_ids(line, kind, tmp_path):
    set_line(sets.voc(tmp_path) / "ImageSets/Main/train.txt", 4, line)
    assert found(tmp_path) == [(kind, "ImageSets/Main/train.txt", 4)]


@pytest.mark.parametrize("make", [sets.masks, sets.mask_lists])
@pytest.mark.parametrize(
    ("options", "kinds"),
    [({"size": (32, 24)}, ["mask-size"]), ({"value": 7}, ["label-range"]), ({"value": 0}, ["no-targets"])],
)
def test_a_mask(make, options, kinds, tmp_path):
    path = sets.mask(next(make(tmp_path).rglob("3.png")), **options)
    sets.mask(path.with_stem("5"), 255)  # which losses ignore
    assert found(tmp_path, classes=3) == [(kind, str(path.relative_to(tmp_path)), None) for kind in kinds]


def test_a_mask_in_colour_among_others(tmp_path):
    write(sets.masks(tmp_path) / "masks/train/3.png", sets.encoded(sets.picture(), "PNG"))
    assert found(tmp_path) == [("mask-channels", "masks/train/3.png", None)]


@pytest.mark.parametrize(
    ("name", "line", "kind"),
    [
        ("train.jsonl", '{"text": "cut', "malformed"),
        ("train.jsonl", '{"text": "no label"}', "malformed"),
        ("train.jsonl", '{"text": null, "label": 1}', "malformed"),
        ("train.jsonl", '["text", 1]', "malformed"),
        ("train.jsonl", '{"text": "a", "label": 5}', "label-range"),
        ("train.jsonl", '{"text": " ", "label": 1}', "no-targets"),
        ("train.jsonl", json.dumps({"text": "long " * 5000, "label": 1}), "long-record"),
        ("train.csv", '"never closed,1', "malformed"),
        ("train.csv", "good, but unquoted,1", "malformed"),
        ("train.csv", "no label", "malformed"),
        ("train.csv", "a,5", "label-range"),
        ("train.csv", "long " * 50_000 + ",1", "long-record"),
    ],
    ids=lambda value: value[:24],
)
def test_a_text_record(name, line, kind, tmp_path):
    (sets.csv if name.endswith("csv") else sets.jsonl)(tmp_path)
    set_line(tmp_path / name, 4, line)
    assert found(tmp_path, classes=2) == [(kind, name, 4)]


def test_a_text_in_two_splits(tmp_path):
    replace(sets.jsonl(tmp_path) / "val.jsonl", "review 9", "review 3")
    assert found(tmp_path) == [("split-overlap", "val.jsonl", 2)]


def test_images_with_no_targets_are_warnings(tmp_path):
    write(sets.yolo(tmp_path) / "labels/train/3.txt", "")
    (tmp_path / "labels/train/4.txt").unlink()
    result = check(tmp_path)
    assert (result.errors, result.warnings) == (0, 2)
    assert {(finding.cause, finding.image[-5:]) for finding in result.findings} == {
        ("data.empty-batch", "3.jpg"),
        ("data.empty-batch", "4.jpg"),
    }


def test_an_empty_class(tmp_path):
    (sets.folders(tmp_path / "a") / "train/emu").mkdir()
    assert ("empty-class", "train/emu", None) in found(tmp_path / "a")
    replace(sets.yolo(tmp_path / "b") / "data.yaml", "dog\n", "dog\n  2: emu\n")
    assert found(tmp_path / "b") == [("empty-class", "data.yaml", 3)]


def test_a_class_folder_that_training_lacks(tmp_path):
    sets.image(sets.folders(tmp_path) / "val/emu/1.jpg")
    assert found(tmp_path) == [("label-range", "val/emu/1.jpg", None)]


@pytest.mark.parametrize("make", [sets.folders, sets.lists, sets.coco, sets.yolo, sets.masks, sets.csv])
def test_a_missing_split(make, tmp_path):
    for path in list(make(tmp_path).rglob("*val*")):
        (shutil.rmtree if path.is_dir() else type(path).unlink)(path)
    assert [(finding.kind, finding.severity) for finding in check(tmp_path).findings] == [
        ("missing-split", "warning")
    ]


def test_an_empty_list_is_an_error(tmp_path):
    listing = write(sets.lists(tmp_path) / "train_list.txt", "\n")
    assert found(listing) == found(tmp_path) == [("no-samples", "train_list.txt", None)]

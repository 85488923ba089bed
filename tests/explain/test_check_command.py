"""A diagnosis that blames the data gives the `check` command for that data."""

import json
import shlex
import subprocess
import sys

import pytest
from explain.samples import explain, explain_job, lose_newlines, sample, traceback

from trainmend.facts import Job

TRUNCATED = traceback("OSError: image file is truncated (3 bytes not processed)")
BAD_LABEL = traceback("IndexError: Target 7 is out of bounds.")
READER = traceback(
    "SystemError: (Fatal) Blocking queue is killed because the data reader raises an exception."
)


def command(diagnosis):
    """What follows `trainmend check` among the first fixes."""
    codes = [fix.code for fix in diagnosis.fixes if fix.code and fix.code.startswith("trainmend check ")]
    assert len(codes) <= 1
    assert all(code in [fix.code for fix in diagnosis.fixes[:2]] for code in codes)
    return codes[0].removeprefix("trainmend check ") if codes else None


def undecodable(path):
    return traceback(f"PIL.UnidentifiedImageError: cannot identify image file {path!r}")


def missing(path):
    return traceback(f"FileNotFoundError: [Errno 2] No such file or directory: {path!r}")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("$ python train.py --data_dir=./data/mask/ --class_dim=2 --batch_size=8", "./data/mask --classes 2"),
        ("$ python train.py --data 'my pets' --output-dir out/a", "'my pets'"),
        ("$ python train.py --data ~/pets", "~/pets"),
        ("$ python train.py --val-list a/val.txt --train-list a/train.txt --data-root a", "a/train.txt"),
        ("$ python train.py --train-list a.txt --image-root /srv/all", "a.txt --image-root /srv/all"),
        ("$ python train.py --dataset cifar10 --data-workers 4 --train-batch-size 8", "DATA_PATH"),
        ("$ python train.py --data-dir s3://bucket/pets", "DATA_PATH"),
        ("$ yolo train model=yolov8n.pt data=pets.yaml epochs=3", "pets.yaml"),
        ("Namespace(data='sets/pets', num_classes=37, resume='')", "sets/pets --classes 37"),
        ("Namespace(data_dir=PosixPath('pets'), num_classes=1)", "pets"),
        ('{"data_path": "pets", "lr": 0.1}', "pets"),
        ("2020-06-19 10:08:37,855-INFO: data_dir : pets\n2020-06-19 10:08:37,855-INFO: lr : 0.1", "pets"),
        (
            "ppcls INFO:   cls_label_path : ./a/val_list.txt\n"
            "ppcls INFO:   cls_label_path : ./a/train_list.txt\n"
            "ppcls INFO:   image_root : ./a/jpg/",
            "./a/train_list.txt --image-root ./a/jpg",
        ),
        (
            "TrainDataset:\n  anno_path: annotations/train.json\n  dataset_dir: dataset/a\n"
            "  image_dir: images",
            "dataset/a/annotations/train.json",
        ),
        (
            "data_root = 'data/coco/'\n"
            "test = dict(ann_file='ann/val.json', data_prefix=dict(img='val2017/'))\n"
            "train = dict(ann_file='ann/train.json', data_prefix=dict(img='train2017/'))",
            "data/coco/ann/train.json --image-root data/coco/train2017",
        ),
        ("train: Scanning /srv/my pets/labels/train.cache... 120 images", "'/srv/my pets/'"),
        ("dataset = load(data_dir=args.data, image_root=root + '/images')", "DATA_PATH"),
    ],
)
@pytest.mark.parametrize("mangle", [str, lose_newlines])
def test_the_path_comes_from_the_jobs_settings(settings, expected, mangle):
    assert command(explain(mangle(f"{settings}\n{TRUNCATED}"))) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/train/cat/1.jpg", "data"),
        ("ds/images/train/1.jpg", "ds"),
        ("/srv/test/ds/valid/images/1.PNG", "/srv/test/ds"),
        ("VOC2007/JPEGImages/1.jpg", "VOC2007"),
        ("PetImages/Cat/666.jpg", "PetImages"),
        ("/home/ada/holiday/1.jpg", "/home/ada/holiday"),
        ("/content/train/cat/1.jpg", "/content/train"),
        ("images/train/1.jpg", "."),
        ("1.jpg", "DATA_PATH"),
        ("D:\\pets\\train\\cat\\1.jpg", "D:\\pets"),
        ("D:\\sets\\my pets\\train\\cat\\1.jpg", '"D:\\sets\\my pets/"'),
        ("D:\\it's $(x)\\train\\cat\\1.jpg", "'D:\\it''s $(x)/'"),
    ],
)
def test_or_else_from_the_bad_samples(path, expected):
    assert command(explain(undecodable(path))) == expected


def test_of_several_folders_the_one_with_the_bad_sample_is_taken():
    log = "$ python train.py --train-dir a/one --val-dir a/two\n" + undecodable("/srv/a/two/cat/1.jpg")
    assert command(explain(log)) == "a/two"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    "folder", ["my pets", "$(touch x)", "a;b`c`", "it's", "猫 狗", "-rf", "SCRIPT", "{0}"]
)
def test_a_shell_takes_the_path_as_text(folder, tmp_path):
    words = command(explain(undecodable(f"{folder}/train/cat/1.jpg")))
    done = subprocess.run(["sh", "-c", f"printf %s {words}"], capture_output=True, check=True, cwd=tmp_path)
    assert done.stdout.decode() == ("./-rf" if folder == "-rf" else folder)


@pytest.mark.parametrize(
    "folder", ["/home/ada/secret", "/srv/the secret", "/srv/top.secret", "C:\\Users\\ada\\the secret"]
)
def test_the_path_is_redacted(folder):
    log = undecodable(folder + "/train/cat/1.jpg".replace("/", folder[2] if ":" in folder else "/"))
    words = [sys.executable, "-m", "trainmend", "explain", "--redact", "--json", "-"]
    printed = subprocess.run(words, input=log.encode(), capture_output=True, check=True).stdout.decode()
    assert json.loads(printed)["fixes"][0]["code"].startswith("trainmend check ")
    assert "secret" not in printed


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (missing("pets/train/cat/1.jpg"), "pets"),
        (missing("data/coco/annotations/train.json"), "data/coco"),
        ("$ train.py --data-dir pets/a\n" + missing("pets/a"), "DATA_PATH"),
        (traceback("AssertionError: not found any coco record in a/train.json"), "a/train.json"),
        (traceback("AssertionError: Annotation ids in 'a/b.json' are not unique!"), "a/b.json"),
        (
            traceback("RuntimeError: stack expects each tensor to be equal size, but got [3] and [1]"),
            "DATA_PATH",
        ),
        ("$ train.py --data pets --num-classes 5\n" + BAD_LABEL, "pets --classes 5"),
        (
            "num_classes: 9\n"
            + traceback(
                "ValueError: Received a label value of 7 which is outside the valid range of [0, 5)."
            ),
            "DATA_PATH --classes 5",
        ),
        (sample("nothing-assigned"), "DATA_PATH --batch-size 2"),
        ("$ train.py --data pets\n" + READER, "pets"),
    ],
    ids=lambda value: value.splitlines()[-1][:40],
)
def test_each_fault_in_the_data_has_its_command(log, expected):
    assert command(explain(log)) == expected


@pytest.mark.parametrize(
    "log",
    [
        missing("runs/train/best.pt"),
        missing("configs/train.yaml"),
        missing("/data/ada/bert/vocab.txt"),
        missing("data/train/1.npy"),
        traceback("OSError: a/b does not appear to have a file named config.json."),
        traceback("IndexError: index out of range in self"),
        traceback("ValueError: Variable value (input) of OP(embedding) expected >= 0 and < 9, but got 9."),
        traceback("soundfile.LibsndfileError: Error opening 'data/1.wav': Format not recognised."),
        traceback("DataLossError: corrupted record at 12"),
    ],
    ids=lambda log: log.splitlines()[-1][-40:],
)
def test_what_check_cannot_read_gets_no_command(log):
    diagnosis = explain("$ python train.py --data data\n" + log)
    assert diagnosis.cause.startswith("data.")
    assert diagnosis.fixes
    assert command(diagnosis) is None


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_what_is_not_known_is_asked_for(lang):
    unknown, known = (
        explain(settings + BAD_LABEL, lang).fixes[0] for settings in ("", "--data pets --num_classes 5\n")
    )
    assert "DATA_PATH" in unknown.text
    assert "--classes" in unknown.text
    assert unknown.text.startswith(known.text)
    assert "DATA_PATH" not in known.text


@pytest.mark.parametrize(
    ("warning", "expected"),
    [
        ("WARNING: img(sets/pets/train/0/a.jpg) is None, pass it.", "trainmend check sets/pets"),
        ("--data-dir pets --class_dim=2\nimage 7 is bad, skipping", "trainmend check pets --classes 2"),
        ("image 7 is bad, skipping", None),
    ],
)
def test_a_sample_that_the_job_went_past_has_its_command_too(warning, expected):
    diagnosis = explain(f"{warning}\n" + traceback("OSError: [Errno 28] No space left on device"))
    assert (diagnosis.cause, diagnosis.harmless[0].code) == ("disk.full", expected)
    assert ("trainmend check" in str(diagnosis)) == bool(expected)


def test_a_job_that_left_no_scene_is_known_by_its_command():
    job = Job(status=1, command=tuple(shlex.split("train.py --data-dir 'my pets' --save-dir out")))
    assert command(explain_job(TRUNCATED, job)) == "'my pets'"

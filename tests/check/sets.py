"""Writes a small, sound data set in each format. Each has 8 training samples and 4 for validation."""

import io
import json
import random
import zlib

from PIL import Image

import trainmend

WIDTH, HEIGHT = 64, 48
NAMES = ("cat", "dog")
SAMPLES = [("train" if number < 8 else "val", number, number % 2) for number in range(12)]


def check(path, **options):
    return trainmend.check(path, lang="en", **options)


def found(path, root=None, **options):
    """Each finding's kind, file and line."""
    start = f"{root or (path if path.is_dir() else path.parent)}/"
    return [(f.kind, f.file.removeprefix(start), f.line) for f in check(path, **options).findings]


def picture(seed=0, size=(WIDTH, HEIGHT), mode="RGB"):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1])).convert(mode)


def encoded(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def image(path, **options):
    """No two are alike."""
    return write(path, encoded(picture(zlib.crc32(bytes(path)), **options)))


def mask(path, value=1, size=(WIDTH, HEIGHT)):
    drawn = Image.new("L", size)
    drawn.paste(value, (8, 8, 24, 24))
    return write(path, encoded(drawn, "PNG"))


def set_line(path, number, text):
    lines = path.read_text().splitlines()
    lines[number - 1] = text
    write(path, "\n".join(lines) + "\n")


def replace(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def _by_split(root, name, line, head=""):
    for wanted in ("train", "val"):
        lines = (line(number, label) + "\n" for split, number, label in SAMPLES if split == wanted)
        write(root / name.format(wanted), head + "".join(lines))
    return root


def folders(root):
    for split, number, label in SAMPLES:
        image(root / split / NAMES[label] / f"{number}.jpg")
    return root


def lists(root):
    for _, number, _ in SAMPLES:
        image(root / "images" / f"{number}.jpg")
    return _by_split(root, "{}_list.txt", lambda number, label: f"images/{number}.jpg {label}")


def coco_document(wanted="train"):
    members = [(number, label) for split, number, label in SAMPLES if split == wanted]
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n, _ in members],
        "annotations": [
            {"id": 100 + n, "image_id": n, "category_id": label + 1, "bbox": [8, 8, 20, 16]}
            for n, label in members
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)],
    }


def write_coco(root, document, split="train"):
    """An element to a line: image N is on line N + 2, and its annotation on line N + 12."""
    arrays = (f'"{key}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]" for key, items in document.items())
    return write(root / "annotations" / f"instances_{split}2017.json", "{" + ",\n".join(arrays) + "}\n")


def coco(root):
    for split, number, _ in SAMPLES:
        image(root / f"{split}2017" / f"{number}.jpg")
    for split in ("train", "val"):
        write_coco(root, coco_document(split), split)
    return root


def yolo_folders(root):
    for split, number, label in SAMPLES:
        image(root / "images" / split / f"{number}.jpg")
        write(root / "labels" / split / f"{number}.txt", f"{label} 0.5 0.5 0.25 0.25\n")
    return root


def yolo(root):
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames:\n  0: cat\n  1: dog\n")
    return yolo_folders(root)


def voc(root):
    for _, number, label in SAMPLES:
        image(root / "JPEGImages" / f"{number}.jpg")
        write(
            root / "Annotations" / f"{number}.xml",
            f"<annotation>\n<filename>{number}.jpg</filename>\n"
            f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n"
            f"<object><name>{NAMES[label]}</name><bndbox>"
            "<xmin>8</xmin><ymin>9</ymin><xmax>28</xmax><ymax>24</ymax></bndbox></object>\n</annotation>\n",
        )
    return _by_split(root, "ImageSets/Main/{}.txt", lambda number, _: str(number))


def voc_lists(root):
    voc(root)
    write(root / "label_list.txt", "cat\ndog\n")
    return _by_split(root, "{}.txt", lambda number, _: f"JPEGImages/{number}.jpg Annotations/{number}.xml")


def masks(root):
    for split, number, label in SAMPLES:
        image(root / "images" / split / f"{number}.jpg")
        mask(root / "masks" / split / f"{number}.png", label + 1)
    return root


def mask_lists(root):
    for _, number, label in SAMPLES:
        image(root / "images" / f"{number}.jpg")
        mask(root / "labels" / f"{number}.png", label + 1)
    return _by_split(root, "{}.txt", lambda number, _: f"images/{number}.jpg labels/{number}.png")


def jsonl(root):
    return _by_split(root, "{}.jsonl", lambda n, label: json.dumps({"text": f"review {n}", "label": label}))


def csv(root):
    return _by_split(root, "{}.csv", lambda n, label: f'"good, and cheap {n}",{label}', "text,label\n")


FORMATS = {
    folders: "class-folders",
    lists: "list",
    coco: "coco",
    yolo: "yolo",
    yolo_folders: "yolo",
    voc: "voc",
    voc_lists: "voc",
    masks: "masks",
    mask_lists: "masks",
    jsonl: "jsonl",
    csv: "csv",
}
WITH_IMAGES = [make for make in FORMATS if make not in (jsonl, csv)]

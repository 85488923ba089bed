"""The memory and time of `trainmend check` on large annotation files, beside Python's `json.load`.

python benchmarks/check_size.py [--megabytes 500] [SHAPE...]

Memory is the peak of the resident sizes of all of its processes, added up. Every image is a link to one tiny
file, so the time is that of the annotations. Each shape also runs at a tenth of the size.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

SHAPES = {  # points in a polygon, boxes in an image, and the share of the boxes that are wrong
    "polygons": (30, 7, 0.001),  # as in COCO 2017
    "boxes": (0, 15, 0.001),  # as in Objects365
    "three-boxes-each": (0, 3, 0.001),
    "polygons-all-wrong": (30, 7, 1.0),
}
SIDE = 64


def write_coco(root: Path, megabytes: float, points: int, boxes: int, wrong: float) -> tuple[Path, int]:
    """Also returns the number of wrong boxes."""
    draw, path = random.Random(0), root / "train.json"
    images, planted, size = [], 0, 0
    with path.open("w") as file:
        file.write('{"annotations": [')
        while size < megabytes * 2**20:
            number = len(images)
            entry = {"id": number, "file_name": f"{number:012}.jpg", "width": SIDE, "height": SIDE}
            images.append(json.dumps(entry))
            size += len(images[-1])
            for name in range(number * boxes, (number + 1) * boxes):
                box = [round(draw.uniform(2, SIDE / 2), 2) for _ in range(4)]
                box[2] += SIDE * (is_wrong := draw.random() < wrong)
                planted += is_wrong
                entry = {"id": name, "image_id": number, "category_id": name % 80, "bbox": box}
                entry |= {"area": round(box[2] * box[3], 2), "iscrowd": 0}
                if points:
                    entry["segmentation"] = [[round(draw.uniform(0, SIDE), 2) for _ in range(2 * points)]]
                size += file.write(", " * bool(name) + json.dumps(entry))
        categories = json.dumps([{"id": label, "name": f"class {label}"} for label in range(80)])
        file.write(f'], "images": [{", ".join(images)}], "categories": {categories}}}')
    (root / "images").mkdir()
    for number in range(len(images)):
        image = root / "images" / f"{number:012}.jpg"
        if number % 50_000:  # a file takes only so many links
            image.hardlink_to(root / "images" / f"{number - number % 50_000:012}.jpg")
        else:
            Image.new("RGB", (SIDE, SIDE)).save(image)
    return path, planted


def measure(*command: object) -> tuple[float, float, bytes]:
    """Seconds, peak mebibytes, and the start of what it printed."""
    with tempfile.TemporaryFile() as printed:
        start, peak = time.perf_counter(), 0
        child = psutil.Popen([sys.executable, *map(str, command)], stdout=printed, stdin=subprocess.DEVNULL)
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in [child, *child.children()]))
            time.sleep(0.1)
        printed.seek(0)
        return time.perf_counter() - start, peak / 2**20, printed.read(4096)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--megabytes", type=int, default=500)
    args = parser.parse_args()
    for shape in args.shapes:
        times = []
        for megabytes in (args.megabytes / 10, args.megabytes):
            with tempfile.TemporaryDirectory() as root:
                path, planted = write_coco(Path(root), megabytes, *SHAPES[shape])
                seconds, memory, printed = measure("-m", "trainmend", "check", "--json", path)
                assert f'"errors": {planted},'.encode() in printed
                loading = measure("-c", "import json, sys; json.load(open(sys.argv[1]))", path)
                times.append(seconds)
        print(
            f"{shape:18} {memory:5.0f} MB ({memory / loading[1]:4.2f}x json.load's), {seconds:5.1f} s "
            f"({seconds / loading[0]:4.1f}x json.load's, {times[1] / times[0]:4.1f}x that of a tenth)",
            flush=True,
        )


if __name__ == "__main__":
    main()

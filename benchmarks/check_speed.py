"""Times the whole `trainmend check` command, beside a full Pillow decode on the same cores, and cleanvision.

python benchmarks/check_speed.py [--no-cleanvision] [SET...]

The images are crops of scikit-image's sample photographs, and one in a hundred is cut short.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

SETS = {  # images, size, extension, and how they are saved
    "500x375-q75": (8000, (500, 375), "jpg", {"quality": 75}),
    "500x375-q90": (8000, (500, 375), "jpg", {"quality": 90}),
    "640x480-q96-444": (4000, (640, 480), "jpg", {"quality": 96, "subsampling": 0}),
    "1920x1080-q90": (1000, (1920, 1080), "jpg", {"quality": 90}),
    "64x64-q75": (30000, (64, 64), "jpg", {"quality": 75}),
    "500x375-progressive": (4000, (500, 375), "jpg", {"quality": 90, "progressive": True}),
    "500x375-png": (2000, (500, 375), "png", {}),
}
DISTINCT = 100
PILLOW = """
import multiprocessing, os, pathlib, sys
from PIL import Image

def is_bad(path):
    try:
        with Image.open(path) as image:
            image.load()
    except OSError:
        return True
    return False

with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    print(sum(pool.imap_unordered(is_bad, map(str, pathlib.Path(sys.argv[1]).glob("*/*")), 32)))
"""
CLEANVISION = """
import os, sys, cleanvision
lab = cleanvision.Imagelab(data_path=sys.argv[1], verbose=False)
lab.find_issues(n_jobs=len(os.sched_getaffinity(0)), verbose=False)
"""


def write_set(root: Path, count: int, size: tuple[int, int], extension: str, options: dict) -> int:
    """Returns the number of files that are cut short."""
    draw = random.Random(0)
    photographs = [
        Image.fromarray(load()) for load in (data.astronaut, data.coffee, data.chelsea, data.rocket)
    ]
    files = []
    for _ in range(DISTINCT):  # tiled and not enlarged, which would leave them little detail to decode
        image = Image.new("RGB", size)
        for x in range(0, size[0], 400):
            for y in range(0, size[1], 280):
                source = draw.choice(photographs)
                left, top = draw.randrange(source.width - 400), draw.randrange(source.height - 280)
                image.paste(source.crop((left, top, left + 400, top + 280)), (x, y))
        image.save(path := root / f"one.{extension}", **options)
        files.append(path.read_bytes())
    path.unlink()
    for number in range(count):
        content = files[number % DISTINCT]
        (folder := root / f"class{number % 10}").mkdir(exist_ok=True)
        kept = len(content) if number % 100 else int(len(content) * draw.uniform(0.5, 0.98))
        (folder / f"{number}.{extension}").write_bytes(content[:kept])
    return len(range(0, count, 100))


def timed(*command: object) -> tuple[float, subprocess.CompletedProcess]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True)
    return time.perf_counter() - start, done


def measure(name: str, with_cleanvision: bool) -> None:
    count = SETS[name][0]
    with tempfile.TemporaryDirectory() as root:
        planted = write_set(Path(root), *SETS[name])
        os.sync()
        ours, pillow = [], []
        for _ in range(5):
            seconds, done = timed("-m", "trainmend", "check", "--json", root)
            assert json.loads(done.stdout)["errors"] == planted
            ours.append(seconds)
            seconds, done = timed("-c", PILLOW, root)
            assert int(done.stdout) == planted
            pillow.append(seconds)
        ratio = statistics.median(theirs / own for own, theirs in zip(ours, pillow, strict=True))
        line = f"{name:20} {count / statistics.median(ours):6.0f} images/s, {ratio:4.2f}x Pillow"
        if with_cleanvision:
            seconds, done = timed("-c", CLEANVISION, root)
            failure = done.stderr.decode().splitlines()[-1] if done.returncode else ""
            if failure:
                for path in Path(root).glob("class0/*"):
                    if int(path.stem) % 100 == 0:
                        path.unlink()
                seconds, done = timed("-c", CLEANVISION, root)
                done.check_returncode()
            line += f", {seconds / statistics.median(ours):4.1f}x cleanvision"
            line += f" without the cut files, on which it stops ({failure})" if failure else ""
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--no-cleanvision", action="store_true")
    args = parser.parse_args()
    for name in args.sets:
        measure(name, not args.no_cleanvision)


if __name__ == "__main__":
    main()

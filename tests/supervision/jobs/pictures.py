"""Trains on image files in either framework. Its data is named in the environment, unless by an option."""

import argparse
import os
from pathlib import Path

import numpy
from PIL import Image

parser = argparse.ArgumentParser()
parser.add_argument("framework")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--outputs", type=int, default=2)
parser.add_argument("--train-list")
args = parser.parse_args()

if args.framework == "paddle":
    from paddle import nn
    from paddle.io import DataLoader, Dataset, Subset
else:
    from torch import nn
    from torch.utils.data import DataLoader, Dataset, Subset


class Pictures(Dataset):
    def __init__(self, root, listing):
        self.root = Path(root)
        if listing:
            self.rows = [line.split() for line in Path(listing).read_text().splitlines()]
        else:
            self.rows = [(path, path.parent.name == "dog") for path in sorted(self.root.glob("*/*.jpg"))]

    @property
    def data_dir(self):
        raise SystemExit("the job's own code was run")

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, label = self.rows[index]
        with Image.open(self.root / path) as image:
            return numpy.asarray(image, "float32")[0, 0], numpy.int64(label)


def loader():
    pictures = Pictures(os.environ["PICTURES"], args.train_list)
    part = Subset(pictures, range(len(pictures)))
    return DataLoader(part, batch_size=2, shuffle=not pictures.rows, num_workers=args.workers)


model = nn.Linear(3, args.outputs)
for x, y in loader():  # which is gone by the time that an error here is reported
    nn.functional.cross_entropy(model(x), y).backward()

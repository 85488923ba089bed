"""Judges a data set that has been read and decoded. No rule knows how a format is written."""

from trainmend.datasets.findings import Findings
from trainmend.datasets.model import Dataset
from trainmend.datasets.rules import boxes, images, labels, splits, targets


def judge(dataset: Dataset, findings: Findings, most_pixels: int, class_count: int | None) -> int | None:
    """Returns the number of classes, if there are labels."""
    images.judge(dataset, findings, most_pixels)
    boxes.judge(dataset, findings)
    targets.judge(dataset, findings)
    splits.judge(dataset, findings)
    return labels.judge(dataset, findings, class_count)

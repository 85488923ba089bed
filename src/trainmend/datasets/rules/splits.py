"""Splits that are absent or empty, and samples that are in two of them."""

from trainmend.datasets.findings import Findings
from trainmend.datasets.model import Dataset, Place, Sample
from trainmend.datasets.rules.images import listed_at
from trainmend.language import Text

_NO_SAMPLES = Text("holds no samples", "其中没有样本")
_NO_TRAINING = Text("there is no training split", "没有训练集")
_NO_VALIDATION = Text("there is a training split, but none for validation", "有训练集，但没有验证集")
_SAME_IMAGE = Text("the same image as {other}, in the training split", "与训练集中的 {other} 是同一张图片")
_ALSO_LISTED = Text("{image} is in the training split too, at {other}", "{image} 也在训练集中，见 {other}")
_SAME_TEXT = Text("the same text as {other}, in the training split", "与训练集中 {other} 的文本相同")


def judge(dataset: Dataset, findings: Findings) -> None:
    where = Place(dataset.path)
    if not dataset.parts:
        findings.add("no-samples", where, _NO_SAMPLES)
    for part in dataset.parts:
        if part.is_whole and not part.samples:
            is_needed = not any(other.samples for other in dataset.training)
            findings.add("no-samples" if is_needed else "missing-split", Place(part.path), _NO_SAMPLES)
    splits = {part.split for part in dataset.parts}
    if dataset.expects_splits and splits:
        if "train" in splits and splits.isdisjoint(("val", "test")):
            findings.add("missing-split", where, _NO_VALIDATION)
        elif splits.isdisjoint(("train", "")):
            findings.add("missing-split", where, _NO_TRAINING)
    if "train" in splits and splits & {"val", "test"}:
        _compare(dataset, findings)


def _compare(dataset: Dataset, findings: Findings) -> None:
    trained = {_fingerprint(sample): sample for part in dataset.training for sample in reversed(part.samples)}
    trained.pop(None, None)
    for part in dataset.parts:
        for sample in part.samples if part.split in ("val", "test") else ():
            if (twin := trained.get(_fingerprint(sample))) is None:
                continue
            if not sample.image:
                place, message = sample.place, _SAME_TEXT.fill(other=str(twin.place))
            elif sample.image == twin.image:
                place, message = sample.place, _ALSO_LISTED.fill(image=sample.image, other=str(twin.place))
            else:
                place, message = Place(sample.image), listed_at(_SAME_IMAGE.fill(other=twin.image), sample)
            findings.add("split-overlap", place, message, sample)


def _fingerprint(sample: Sample) -> int | str | None:
    if not sample.picture:
        return sample.fingerprint
    return None if sample.picture.flaw else sample.picture.fingerprint or sample.image

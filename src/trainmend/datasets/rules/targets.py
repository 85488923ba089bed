"""Samples with nothing to learn from, and the chance that a batch holds only those."""

from decimal import Decimal, localcontext
from math import exp, lgamma

from trainmend.datasets.findings import Findings
from trainmend.datasets.model import Dataset, Place, Sample
from trainmend.datasets.result import EmptyBatches
from trainmend.language import Text

NEGLIGIBLE = 1e-4  # for an epoch, which is 3% over 300 of them

_CERTAIN = 30  # batches expected, at which the chance of none is below 1e-13
_NO_BOXES = Text("{image} has no objects", "{image} 没有标注任何目标")
_NO_LABEL = Text("has no label", "没有标签")
_NONE_AT_ALL = Text(
    "none of its {count:,} samples has a target: the labels are missing, or elsewhere",
    "其中的 {count:,} 个样本都没有目标：标签缺失，或放在了别处",
)
_BLANK_MASK = Text("the mask of {image} is all background", "{image} 的掩码全是背景")
_NO_TEXT = Text("the text is empty", "文本为空")


def judge(dataset: Dataset, findings: Findings) -> None:
    for part in dataset.parts:
        for sample in part.samples:
            if dataset.format == "masks" and sample.mask_picture and sample.mask_picture.values:
                sample.targets = sum(map(bool, sample.mask_picture.values))
            if sample.targets == 0:
                findings.add("no-targets", *_why(sample), sample)
    training = [sample for part in dataset.training for sample in part.samples]
    if len(training) > 1 and all(sample.targets == 0 for sample in training):
        findings.add("no-samples", Place(dataset.training[0].path), _NONE_AT_ALL.fill(count=len(training)))


def _why(sample: Sample) -> tuple[Place, Text]:
    if sample.mask and not sample.annotation:
        return Place(sample.mask), _BLANK_MASK.fill(image=sample.image)
    if not sample.image:
        return sample.place, _NO_TEXT
    if sample.annotation or sample.line:
        place = Place(sample.annotation) if sample.annotation else sample.place
        return place, _NO_BOXES.fill(image=sample.image)
    return sample.place, _NO_LABEL


def empty_batches(dataset: Dataset, batch_size: int) -> EmptyBatches:
    samples = [sample for part in dataset.training for sample in part.samples]
    total, empty = len(samples), sum(sample.targets == 0 for sample in samples)
    sizes = range(batch_size, max(total, batch_size) + 1)
    safe = next((size for size in sizes if _expected(total, empty, size) < NEGLIGIBLE), None)
    chances = (chance(total, empty, batch_size, drop_last=drop_last) for drop_last in (False, True))
    return EmptyBatches(batch_size, total, empty, next(chances), next(chances), safe)


def chance(total: int, empty: int, batch_size: int, *, drop_last: bool) -> float:
    """Exact for a shuffle without replacement: inclusion and exclusion over the batches that are empty."""
    full, last = divmod(total, batch_size)
    if full * _all_empty(total, empty, batch_size) > _CERTAIN:
        return 1.0
    with localcontext() as context:
        context.prec = 50  # the terms alternate, and are far larger than their sum

        def onward(drawn: int, more: int) -> Decimal:
            """The chance that so many more samples are empty, when all those drawn were."""
            product = Decimal(drawn + more <= empty)
            for taken in range(drawn, drawn + more if product else 0):
                product *= Decimal(empty - taken) / (total - taken)
            return product

        none, term, count = Decimal(0), Decimal(1), 0
        while abs(term) > Decimal("1e-40"):
            drawn = count * batch_size
            none += term if drop_last or not last else term * (1 - onward(drawn, last))
            term *= -Decimal(full - count) / (count + 1) * onward(drawn, batch_size)
            count += 1
        return min(max(float(1 - none), 0.0), 1.0)


def _expected(total: int, empty: int, batch_size: int) -> float:
    """The number of empty batches in an epoch, which bounds the chance of one."""
    full, last = divmod(total, batch_size)
    return full * _all_empty(total, empty, batch_size) + (_all_empty(total, empty, last) if last else 0)


def _all_empty(total: int, empty: int, drawn: int) -> float:
    if drawn > empty:
        return 0.0
    return exp(lgamma(empty + 1) - lgamma(empty - drawn + 1) - lgamma(total + 1) + lgamma(total - drawn + 1))

"""Boxes that a loss cannot use."""

from math import inf, isfinite

from trainmend.datasets.findings import Findings
from trainmend.datasets.model import Box, Dataset, Notation, Part, Sample, corners
from trainmend.language import Text

# Labelling tools round, so a box may pass its image's edge by less than this.
_PIXEL, _FRACTION = 1.0, 0.01
SURELY_PIXELS = 2.0  # and no fraction

_FEW = 100

_AMONG_BOXES = Text("has {count} values, where the other lines have 5", "有 {count} 个值，而其他行是 5 个")
_BOX = Text("the box {box} {fault}", "标注框 {box} {fault}")
_FAULTS = {
    "box-not-finite": Text("has NaN or infinity", "含有 NaN 或无穷大"),
    "box-inverted": Text("is inverted: its width or height is negative", "角点颠倒：宽或高为负"),
    "box-empty": Text("is empty: its width or height is 0", "面积为零：宽或高为 0"),
}
_IN_PIXELS = Text("is not normalised to 0..1", "没有归一化到 0..1")
_IN_FRACTIONS = Text("is normalised, where pixels are expected", "是归一化的比例，而这里应为像素")
_OUTSIDE = Text("reaches outside the image", "超出了图片")
_OUTSIDE_OF = Text("reaches outside {image}, which is {size}", "超出了 {image}（{size}）")


def judge(dataset: Dataset, findings: Findings) -> None:
    for part in dataset.parts:
        for box in part.boxes:
            if found := _fault(box, part.notation):
                shown = "[{:g}, {:g}, {:g}, {:g}]".format(*box.numbers)
                findings.add_for_box(found[0], part, box, _BOX.fill(box=shown, fault=found[1]))
        _report_stray_polygons(part, findings)


def _report_stray_polygons(part: Part, findings: Findings) -> None:
    """Among boxes, a few lines that could be small polygons are two lines joined, or have values too many."""
    count, total = len(part.polygons), len(part.boxes.samples)
    if count <= min(total // 3, max(3, min(total // 100, _FEW))) and all(n <= 4 for _, n in part.polygons):
        for box, points in part.polygons:
            findings.add_for_box("malformed", part, box, _AMONG_BOXES.fill(count=2 * points + 1))


def frame(sample: Sample) -> tuple[float, float] | None:
    """The size to which its boxes refer. A wrong annotated size is a finding of its own."""
    if sample.size and min(sample.size) > 0:
        real = sample.picture.size if sample.picture and sample.picture.mode else sample.size
        return real if real[0] > sample.size[0] and real[1] > sample.size[1] else sample.size
    return sample.picture.size if sample.picture and sample.picture.mode else None


def _fault(box: Box, notation: Notation) -> tuple[str, Text] | None:
    in_fractions = notation == "centre-and-size"
    size = (1.0, 1.0) if in_fractions else frame(box.sample)
    width, height = size or (inf, inf)
    left, top, right, bottom = corners(box, notation, (width, height))
    slack = _FRACTION if in_fractions else _PIXEL
    is_inside = -slack < left < right < width + slack and -slack < top < bottom < height + slack
    if is_inside:
        is_a_speck = not in_fractions and max(right, bottom) <= 1 + _FRACTION and right - left < 1 < width / 2
        return ("box-not-normalised", _IN_FRACTIONS) if is_a_speck else None
    if not all(map(isfinite, box.numbers)):
        kind = "box-not-finite"
    elif in_fractions and max(box.numbers) >= SURELY_PIXELS:
        return "box-not-normalised", _IN_PIXELS
    elif right < left or bottom < top:
        kind = "box-inverted"
    elif right == left or bottom == top:
        kind = "box-empty"
    elif in_fractions or not size or not box.sample.image:
        return "box-outside", _OUTSIDE
    else:
        return "box-outside", _OUTSIDE_OF.fill(image=box.sample.image, size=f"{width:g} x {height:g}")
    return kind, _FAULTS[kind]

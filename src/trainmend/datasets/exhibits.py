"""Pictures of the bad samples, with their boxes, for a page."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from trainmend.datasets.findings import Findings
from trainmend.datasets.images.picture import Thumbnail
from trainmend.datasets.images.pool import Pool
from trainmend.datasets.model import Box, Corners, Dataset, Sample, corners
from trainmend.datasets.result import Finding
from trainmend.datasets.rules.boxes import SURELY_PIXELS, frame

MOST_OF_A_KIND = 24

_MOST_BOXES = 100


@dataclass
class Exhibit:
    image: Thumbnail | None = None
    mask: Thumbnail | None = None
    size: tuple[float, float] | None = None  # to which the boxes refer
    boxes: list[tuple[Corners, bool]] = field(default_factory=list)  # and whether each is the one at fault

    def take_image(self, image: Thumbnail | None) -> None:
        self.image = image

    def take_mask(self, mask: Thumbnail | None) -> None:
        self.mask = mask


def exhibits(dataset: Dataset, findings: Findings, pool: Pool, most_pixels: int) -> dict[Finding, Exhibit]:
    shown: dict[Finding, Exhibit] = {}
    by_sample: dict[Sample, list[tuple[Exhibit, Box | None]]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for finding in findings:
        counts[finding.kind] += 1
        sample, box = findings.subject(finding)
        if counts[finding.kind] > MOST_OF_A_KIND or not (sample and sample.image and sample.picture):
            continue
        exhibit = shown[finding] = Exhibit(size=frame(sample))
        by_sample[sample].append((exhibit, box))
        is_turned = sample.picture.is_on_its_side and sample.size != sample.picture.size
        if is_turned and not sample.size:
            exhibit.size = sample.picture.size[::-1]
        pool.ask(("thumbnail", sample.image, most_pixels, is_turned), exhibit.take_image)
        if sample.mask:
            pool.ask(("thumbnail", sample.mask, most_pixels, False, True), exhibit.take_mask)
    pool.wait()
    for part in dataset.parts if by_sample else ():
        for box in part.boxes:
            for exhibit, blamed in by_sample.get(box.sample, ()):
                is_blamed = blamed is not None and (box.line, box.key) == (blamed.line, blamed.key)
                if exhibit.size and (is_blamed or len(exhibit.boxes) < _MOST_BOXES):
                    in_pixels = part.notation == "centre-and-size" and max(box.numbers) >= SURELY_PIXELS
                    exhibit.boxes.append(
                        (corners(box, part.notation, (1, 1) if in_pixels else exhibit.size), is_blamed)
                    )
    return shown

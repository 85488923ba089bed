"""What every format's reader works with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainmend.datasets.files.disk import OTHER_MEDIA, Disk, parent, suffix
from trainmend.datasets.files.locating import Locator, locate
from trainmend.datasets.findings import Findings
from trainmend.datasets.images.pool import Call, Pool
from trainmend.datasets.model import Part, Place, Sample
from trainmend.language import Text

_LOOP = Text("leads back to a folder that is being read; not followed", "指回了正在读取的目录，未跟随该链接")
_RIVALS = Text(
    "its paths exist under both {root} and {rival}; the first was checked",
    "其中的路径在 {root} 和 {rival} 下都存在；检查的是前者",
)
_STRIPPED = Text(
    "The paths in {file} exist only without their first folders: {name} was read as {path}.",
    "{file} 中的路径去掉开头的目录后才存在：{name} 按 {path} 读取。",
)


@dataclass
class Reading:
    findings: Findings
    pool: Pool
    most_pixels: int
    image_root: str | None = None
    disk: Disk = field(default_factory=Disk)
    _trees: dict[str, list[str]] = field(default_factory=dict)

    def add(self, part: Part, sample: Sample) -> Sample:
        """Its files start to be decoded at once."""
        part.samples.append(sample)
        if sample.image:
            self.pool.ask(self._call(sample.image, False), sample.take_picture)
        if sample.mask:
            self.pool.ask(self._call(sample.mask, True), sample.take_mask_picture)
        return sample

    def tree(self, root: str) -> list[str]:
        if root not in self._trees:
            self._trees[root] = list(self.disk.walk(root, self._refuse))
        return self._trees[root]

    def locator(
        self, part: Part, probes: Sequence[Sequence[str]], *, adds_extension: bool = False
    ) -> Locator:
        first = Locator(self.disk, self.image_root or parent(part.path), adds_extension=adds_extension)
        locator, rival = locate(first, part.path, probes, is_told=bool(self.image_root))
        if rival:
            self.findings.add("ambiguous", Place(part.path), _RIVALS.fill(root=locator.root, rival=rival))
        if locator.stripped:
            name = next(name for names in probes for name in names if locator.find(name))
            self.findings.note(_STRIPPED.fill(file=part.path, name=name, path=locator.path(name)))
        part.root = os.path.normpath(locator.root)
        return locator

    def _call(self, path: str, is_mask: bool) -> Call:
        return (
            ("look_for", path)
            if suffix(path) in OTHER_MEDIA
            else ("inspect", path, self.most_pixels, is_mask)
        )

    def _refuse(self, path: str, reason: str) -> None:
        if reason:
            self.findings.add_unreadable(path, reason)
        else:
            self.findings.add("symlink-loop", Place(path), _LOOP)

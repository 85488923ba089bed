"""Writes new lists and annotation files without the bad samples. It never opens an existing file to write."""

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from trainmend.datasets import copies
from trainmend.datasets.files.disk import parent, stem, suffix
from trainmend.datasets.files.text import open_text
from trainmend.datasets.findings import ANNOTATIONS, Findings
from trainmend.datasets.formats.coco import IMAGES
from trainmend.datasets.model import Dataset, Part
from trainmend.errors import UNWRITABLE, TrainmendError
from trainmend.language import Text

_DESCRIBED = Text("Wrote {path}, which names those lists.", "已写入 {path}，它指向上述列表。")
_EXISTS = Text(
    "{path}: this exists, and will not be overwritten; give a new name",
    "{path}：该文件已存在，不会覆盖它；请换一个名字",
)
_WROTE = Text(
    "Wrote {path}, with {kept:,} of {total:,} samples.",
    "已写入 {path}，保留了 {total:,} 个样本中的 {kept:,} 个。",
)
_WROTE_COCO = Text(
    "Wrote {path}, with {kept:,} of {total:,} images, and without {dropped:,} annotations.",
    "已写入 {path}，保留了 {total:,} 张图片中的 {kept:,} 张，去掉了 {dropped:,} 条标注。",
)
_SAME_PATHS = Text(
    "{wrote} Its paths are unchanged, so check it with --image-root {root}",
    "{wrote}其中的路径没有改动，检查它时请加上 --image-root {root}",
)
_NOT_WHOLE = Text(
    "No clean copy of {source} was written: it does not parse to its end.",
    "没有写出 {source} 的干净副本：该文件无法完整解析。",
)
_NOTHING_LEFT = Text(
    "No clean copy of {source} was written: no sample is sound.",
    "没有写出 {source} 的干净副本：没有任何完好的样本。",
)
_STILL_FROM_ONE = Text(
    "The labels of the clean copy still count from 1: dropping samples cannot mend that.",
    "干净副本中的标签仍然从 1 开始：这个问题无法靠删除样本解决。",
)


def refuse_unusable(target: str) -> None:
    """Before the work, and not after it."""
    if os.path.lexists(target) and not os.path.isdir(target):
        raise TrainmendError(_EXISTS.fill(path=target))
    folder = target if os.path.isdir(target) else parent(target)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise TrainmendError(
            UNWRITABLE.fill(path=target, reason=Text("no writable folder", "没有可写的目录"))
        )


def write_clean(dataset: Dataset, target: str, findings: Findings) -> list[str]:
    describes = dataset.format == "yolo" and suffix(target) in (".yaml", ".yml")
    paths = _paths(dataset, os.path.splitext(target)[0] + ".txt" if describes else target)
    for path in filter(os.path.lexists, paths.values()):
        raise TrainmendError(_EXISTS.fill(path=path))
    written = []
    for part, path in paths.items():
        if part.form == "json":
            copies.drop_elements(part, IMAGES if dataset.format == "coco" else "")
        kept = sum(not sample.is_bad for sample in part.samples)
        if not part.is_whole or not kept:
            findings.note((_NOTHING_LEFT if part.is_whole else _NOT_WHOLE).fill(source=part.path))
            continue
        if part.form == "folder" or describes:
            _write(path, copies.new_list(dataset, part, parent(path)))
        else:
            copy = copies.kept_lines if part.form == "lines" else copies.kept_elements
            with open_text(part.path) as source:
                _write(path, copy(part, source), source)
        written.append(path)
        wrote = (_WROTE_COCO if dataset.format == "coco" else _WROTE).fill(
            path=path, kept=kept, total=len(part.samples), dropped=len(part.dropped.get(ANNOTATIONS, ()))
        )
        if part.root and not describes and not os.path.samefile(parent(path), parent(part.path)):
            wrote = _SAME_PATHS.fill(wrote=wrote, root=shlex.quote(part.root))
        findings.note(wrote)
    if written and describes:
        lists = {part: path for part, path in paths.items() if path in written}
        _write(target, [copies.description(dataset, lists)])
        written.append(target)
        findings.note(_DESCRIBED.fill(path=target))
    if written and findings.has("counted-from-one"):
        findings.note(_STILL_FROM_ONE)
    return written


def _paths(dataset: Dataset, target: str) -> dict[Part, str]:
    """The training split gets the name itself, and the others add theirs. A folder gets them all."""
    paths: dict[Part, str] = {}
    is_folder = os.path.isdir(target) or target.endswith(("/", os.sep))
    for part in dict.fromkeys([*dataset.training, *dataset.parts]):
        if is_folder:
            name = f"{part.split or 'all'}.txt" if part.form == "folder" else os.path.basename(part.path)
            path = os.path.join(target, name)
        else:
            path = target
        base, extension = os.path.splitext(path)
        tags = (part.split or "rest", stem(part.path), f"{part.split}{len(paths)}")
        choices = [path, *(f"{base}.{tag}{extension}" for tag in tags)]
        paths[part] = next(choice for choice in choices if choice not in paths.values())
    return paths


def _write(path: str, pieces: Iterable[str], source: TextIO | None = None) -> None:
    """In the encoding of `source`, if there is one."""
    is_ours = False
    try:
        os.makedirs(parent(path), exist_ok=True)
        with open(path, "x", encoding="utf-8", errors="surrogateescape", newline="") as copy:
            is_ours = True
            if source:
                copy.reconfigure(encoding=source.encoding, errors=source.errors)
            copy.writelines(pieces)
    except BaseException as error:
        if is_ours:  # half a list would pass for a whole one
            with suppress(OSError):
                os.remove(path)
        if isinstance(error, OSError):
            raise TrainmendError(UNWRITABLE.fill(path=path, reason=error.strerror)) from error
        raise

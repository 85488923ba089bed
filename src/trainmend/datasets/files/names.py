"""What the names of files and folders say: a split, and whether they hold images or annotations."""

import os
import re
from functools import lru_cache
from typing import Literal, NamedTuple

from trainmend.datasets.model import Split

Role = Literal["images", "annotations", "lists", ""]

_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|_?val|aug)?)|(?P<val>val(?:id(?:ation|ate)?)?|dev|eval(?:uation)?|minival)"
    r"|(?P<test>test(?:ing)?))(?=$|[^a-z]|set|list|data|annot|img|image|label|mask)"
    r"|(?P<train_>训练集?)|(?P<val_>验证集?)|(?P<test_>测试集?)"
)
_WORDS: dict[Role, str] = {
    "images": "image images img imgs jpegimages pngimages jpg jpgs jpeg leftimg8bit photo photos pic pics "
    "picture pictures frames input inputs rgb 图片 图像 原图",
    "annotations": "annotation annotations annot annots anno annos ann anns label labels xml xmls txt txts "
    "mask masks gt gts gtfine groundtruth seg segs segmentation segmentations segmentationclass "
    "segmentationclassaug segmentationclasspng trimaps target targets 标注 标签 掩码",
    "lists": "list lists meta split splits json jsons config configs",
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
_FILLER = frozenset({"dir", "set", "data", "dataset"})


class Meaning(NamedTuple):
    split: Split
    role: Role
    rest: tuple[str, ...]  # the other words


@lru_cache(maxsize=4096)
def meaning(path: str) -> Meaning:
    """Of a name, or of a relative path, in which the outermost split and the innermost role count."""
    split: Split = ""
    role: Role = ""
    rest = []
    for name in path.lower().split(os.sep):
        if not split and (found := _SPLIT.search(name)):
            split = (
                "train"
                if found["train"] or found["train_"]
                else "val"
                if found["val"] or found["val_"]
                else "test"
            )
            name = f"{name[: found.start()]} {name[found.end() :]}"
        for word in re.findall(r"[^\W_]+", name):
            if word in _ROLES:
                role = _ROLES[word]
            elif word not in _FILLER:
                rest.append(word)
    return Meaning(split, role, tuple(rest))


def split_of_file(path: str) -> Split:
    """By its name, or else by that of a folder such as `train` or `val2017` that holds it."""
    folder, name = os.path.split(os.path.abspath(path))
    around = meaning(os.path.basename(folder))
    is_plain = all(word.isdigit() for word in around.rest)
    return meaning(os.path.splitext(name)[0]).split or (around.split if is_plain else "")

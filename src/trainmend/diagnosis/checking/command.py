"""Writes the command, so that it can be pasted into a shell."""

import re
import shlex
from collections.abc import Sequence

from trainmend.diagnosis.checking.layout import locate
from trainmend.language import Text
from trainmend.observed import Clue, Role
from trainmend.whereabouts import LISTS, suffix_of

_WHAT_PATH = Text(
    " DATA_PATH is the data set's folder, or its list or annotation file.",
    "DATA_PATH 是数据集的目录，或者它的列表文件、标注文件。",
)
# The options that take a count, and what to say where it is not known.
COUNTS: dict[Role, Text] = {
    "classes": Text(
        " Add --classes with the number of the model's outputs.", "请加上 --classes，值为模型输出的类别数。"
    ),
    "batch-size": Text(" Add --batch-size with yours.", "请加上 --batch-size，值为你的 batch size。"),
}


def check_command(
    purpose: Text,
    clues: Sequence[Clue],
    needs: Role | None = None,
    *,
    evaluating: bool = False,
    windows: bool = False,
) -> tuple[Text, str]:
    """The `purpose` with a word on what is left to fill in, and the command. It `needs` one count at most."""
    path, image_root = locate(clues, evaluating)
    words = ["trainmend check", _quoted(path, windows) if path else "DATA_PATH"]
    texts = [purpose] if path else [purpose, _WHAT_PATH]
    for role in COUNTS:
        counts = (
            clue.value for clue in clues if clue.role == role and re.fullmatch(r"[1-9][0-9]*", clue.value)
        )
        count = next(counts, "")
        # A model with one output may well have two classes.
        if count and (role == needs or (role == "classes" and count != "1")):
            words += [f"--{role}", count]
        elif role == needs:
            texts.append(COUNTS[role])
    if image_root:
        words += ["--image-root", _quoted(image_root, windows)]
    return Text("".join(text.en for text in texts), "".join(text.zh for text in texts)), " ".join(words)


def _quoted(path: str, windows: bool) -> str:
    path = path.rstrip("/\\") or path
    if path.startswith("-"):
        path = f"./{path}"
    # `--redact` must be able to tell that the last step is a folder's name.
    is_plain = suffix_of(path) in LISTS or re.search(r".[/\\][\w-]+$", path)
    if re.match(r"[/\\]|[A-Za-z]:", path) and not is_plain:
        path = path.removesuffix("/") + "/"
    if not (windows or re.match(r"[A-Za-z]:[/\\]|\.{0,2}\\", path)):
        return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)
    if re.fullmatch(r"[\w:/\\.-]+", path):
        return path
    if re.search('[$`"%!“”„]', path):  # only PowerShell can keep these as text
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", path) + "'"
    return f'"{path}"'

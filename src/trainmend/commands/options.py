"""The options that every command takes, and the files that they write."""

import argparse
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from trainmend.errors import UNWRITABLE, TrainmendError
from trainmend.language import LANGUAGES, Text

if TYPE_CHECKING:
    from trainmend.render.outline import Outline

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_IS_AN_INPUT = Text(
    "{path}: this is an input, and will not be overwritten", "{path}：这是输入文件，不会覆盖它"
)
_NO_PLACE = Text("{path}: a file cannot be written there", "{path}：无法在该位置写入文件")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add `--html` and `--lang`. Pass `args.lang` to `choose_language`."""
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the answer as one HTML page")
    parser.add_argument("--lang", choices=LANGUAGES, help="language of the answer (default: the locale's)")


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all that follows our options. `script_words` gives it back."""
    for flag in ("-m", "-c"):
        parser.add_argument(flag, nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def script_words(args: argparse.Namespace) -> list[str]:
    for flag, given in (("-m", args.m), ("-c", args.c)):
        if given is not None:
            return [flag, *given, *args.words]
    return list(args.words)


def refuse_unwritable(output: Path) -> None:
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise TrainmendError(_NO_PLACE.fill(path=output))


def refuse_to_overwrite(output: Path, inputs: Iterable[Path | None]) -> None:
    for path in filter(None, inputs):
        with suppress(OSError):  # a file that does not exist is not the other one
            if output.samefile(path):
                raise TrainmendError(_IS_AN_INPUT.fill(path=output))


def write_file(path: Path, content: str) -> None:
    try:
        path.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise TrainmendError(UNWRITABLE.fill(path=path, reason=error.strerror)) from error


def write_html(path: Path, shown: "Outline") -> None:
    from trainmend.render.page import as_html

    write_file(path, as_html(shown))

"""`trainmend check PATH`"""

import argparse
import sys
from pathlib import Path

from trainmend.commands.options import (
    Subparsers,
    add_output_options,
    refuse_to_overwrite,
    refuse_unwritable,
    write_file,
)
from trainmend.language import choose_language

_FOUND_AN_ERROR = 1


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "check",
        help="find the bad samples in a data set",
        description="Find the samples that would crash or corrupt training. It recognises class folders, "
        "lists of `path label`, COCO, YOLO, Pascal VOC, masks, JSON Lines and CSV. It changes none of them.",
    )
    parser.add_argument("path", metavar="PATH", help="a data set's folder, or one list or annotation file")
    parser.add_argument("--classes", type=int, metavar="N", help="the number of classes that the model has")
    parser.add_argument("--image-root", metavar="DIR", help="the folder from which the listed paths start")
    parser.add_argument(
        "--batch-size",
        type=int,
        metavar="N",
        help="give the chance of a batch with no targets, for one GPU's batch",
    )
    parser.add_argument(
        "--max-pixels",
        type=int,
        metavar="N",
        help="refuse larger images (default: Pillow's limit, 178956970)",
    )
    parser.add_argument(
        "--write-clean", metavar="PATH", help="write a new list or annotation file without the bad samples"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every finding")
    add_output_options(parser)
    parser.set_defaults(handler=_check)


def _check(args: argparse.Namespace) -> int:
    from trainmend.datasets.checking import Request, check
    from trainmend.render.check import json_pieces, write_terminal

    if args.html:
        # Any file may turn out to be a sample, so only an earlier page is replaced.
        is_page = args.html.resolve().suffix.lower() in (".html", ".htm")
        is_data = not is_page and args.html.is_file() and args.html.stat().st_size
        refuse_to_overwrite(args.html, [Path(args.path), args.html if is_data else None])
        refuse_unwritable(args.html)
    request = Request(
        args.path,
        choose_language(args.lang),
        args.classes,
        args.image_root,
        args.batch_size,
        args.max_pixels,
        args.write_clean,
    )
    result, exhibits = check(request, with_pictures=bool(args.html))
    if args.html:
        from trainmend.render.check.page import as_html

        write_file(args.html, as_html(result, exhibits))
    if args.json:
        sys.stdout.writelines(json_pieces(result))
        sys.stdout.flush()
    else:
        write_terminal(result, sys.stdout)
    return _FOUND_AN_ERROR if result.errors else 0

"""`trainmend explain LOG...`"""

import argparse
import sys
from pathlib import Path

from trainmend.commands.options import Subparsers, add_output_options, refuse_to_overwrite, write_file
from trainmend.language import choose_language


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "explain",
        help="say why a training run failed, from its log",
        description="Say why a training run failed. All the logs given are read as one run.",
    )
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a file, a folder, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    add_output_options(parser)
    parser.set_defaults(handler=_explain)


def _explain(args: argparse.Namespace) -> int:
    import json

    from trainmend.diagnosis import diagnose
    from trainmend.logs import Log, find_logs, read_facts
    from trainmend.render import as_html, as_json, write_terminal

    logs = find_logs(Path(name) for name in args.logs if name != "-")
    inputs = [log.path for log in logs]
    if "-" in args.logs:
        logs.append(Log.from_stdin())
        inputs.append(Path("/dev/stdin"))  # it may be redirected from the very file
    if args.html:
        refuse_to_overwrite(args.html, inputs)
    diagnosis = diagnose(read_facts(logs), choose_language(args.lang))
    if args.html:
        write_file(args.html, as_html(diagnosis))
    if args.json:
        is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
        print(json.dumps(as_json(diagnosis), indent=2, ensure_ascii=not is_utf8), flush=True)
    else:
        write_terminal(diagnosis, sys.stdout)
    return 0

"""`trainmend explain LOG...` and `trainmend explain --cause NAME`"""

import argparse
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainmend.commands.options import Subparsers, add_output_options, refuse_to_overwrite, write_html
from trainmend.errors import TrainmendError
from trainmend.language import Language, Text, choose_language

if TYPE_CHECKING:
    from trainmend.render.outline import Outline
    from trainmend.run.stored.sources import Sources

_LOG_OR_CAUSE = Text(
    "give a log (a file, a folder, or - for standard input), or else --cause NAME",
    "请提供日志（文件、目录，或用 - 表示标准输入），或者只使用 --cause NAME",
)


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "explain",
        help="say why a training run failed, from its log",
        description="Say why a training run failed. All the logs given are read as one run.",
    )
    parser.add_argument(
        "logs", nargs="*", metavar="LOG", help="a file, a folder, a run's --run-dir, or - for standard input"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--redact", action="store_true", help="print a Markdown report with no user names, hosts or tokens"
    )
    instead.add_argument("--cause", metavar="NAME", help="print the page on a cause instead of reading a log")
    add_output_options(parser)
    parser.set_defaults(handler=_explain)


def _explain(args: argparse.Namespace) -> int:
    # Nothing here makes cycles, and looking for them takes a tenth of a short command's time.
    gc.disable()
    try:
        return _answer(args)
    finally:
        gc.freeze()
        gc.enable()


def _answer(args: argparse.Namespace) -> int:
    from trainmend.render import write_terminal

    if bool(args.logs) == (args.cause is not None):
        raise TrainmendError(_LOG_OR_CAUSE)
    language = choose_language(args.lang)
    if args.cause is not None:
        answer, shown = _cause(args.cause, language)
    else:
        answer, shown = (_redacted if args.redact else _diagnosis)(_sources(args), language)
    if args.html:
        write_html(args.html, shown)
    if args.json:
        _print_json(answer)
    elif args.redact:
        from trainmend.render.markdown import as_markdown

        # It is bound for a file or a web form, whatever the terminal's encoding.
        sys.stdout.buffer.write(as_markdown(shown).encode(errors="replace"))
        sys.stdout.flush()
    else:
        write_terminal(shown, sys.stdout)
    return 0


def _sources(args: argparse.Namespace) -> "Sources":
    from trainmend.logs import Log
    from trainmend.run.stored.sources import Sources

    sources = Sources(Path(name) for name in args.logs if name != "-")
    inputs = [log.path for log in sources.logs]
    if "-" in args.logs:
        sources.logs.append(Log.from_stdin())
        inputs.append(Path("/dev/stdin"))  # it may be redirected from the very file
    if args.html:
        refuse_to_overwrite(args.html, inputs)
    return sources


def _diagnosis(sources: "Sources", language: Language) -> tuple[Any, "Outline"]:
    from trainmend.diagnosis import diagnose
    from trainmend.render import outline

    diagnosis = diagnose(sources.facts(), language)
    return diagnosis, outline(diagnosis)


def _redacted(sources: "Sources", language: Language) -> tuple[Any, "Outline"]:
    from trainmend.diagnosis import diagnose
    from trainmend.diagnosis.background import background
    from trainmend.diagnosis.page import describe
    from trainmend.render.redaction import Redactor
    from trainmend.render.report import report_outline

    redactor = Redactor()
    redactor.learn_this_machine()
    redactor.learn("\n".join(log.name for log in sources.logs))
    facts = sources.facts(onlooker=redactor.learn)
    private = diagnose(facts, language)
    diagnosis, context = redactor.redact(
        (private, background(facts)), public=describe(private.cause, language)
    )
    return diagnosis, report_outline(diagnosis, context)


def _cause(name: str, language: Language) -> tuple[Any, "Outline"]:
    from trainmend.diagnosis.page import describe
    from trainmend.render.cause import cause_outline

    page = describe(name.strip().lower(), language)
    return page, cause_outline(page)


def _print_json(answer: Any) -> None:
    import json

    from trainmend.render import as_json

    is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
    print(json.dumps(as_json(answer), indent=2, ensure_ascii=not is_utf8), flush=True)

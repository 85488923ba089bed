"""`trainmend run [--memory SIZE] train.py ARGS...`"""

import argparse
import contextlib
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from trainmend.commands.options import (
    Subparsers,
    add_output_options,
    add_script_arguments,
    refuse_to_overwrite,
    refuse_unwritable,
    script_words,
    write_file,
    write_html,
)
from trainmend.errors import TrainmendError
from trainmend.language import Language, choose_language
from trainmend.sizes import format_size

if TYPE_CHECKING:
    from trainmend.run.supervisor import Ending


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a training job, within a memory budget, and explain it if it fails",
        description="Run a training job as it is. All that follows the script's name is the script's.",
        usage="%(prog)s [options] (SCRIPT | -m MODULE | -c CODE | -- COMMAND) [ARGS...]",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="keep each PyTorch process within SIZE, such as 16GB (default: what is free)",
    )
    parser.add_argument(
        "--offload", action="store_true", help="also move activations and optimizer state off the device"
    )
    parser.add_argument(
        "--fast",
        action="store_true",
        help="use the faster memory layout and compile what pays; changes rounding",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the outcome as JSON")
    add_output_options(parser)
    add_script_arguments(parser)
    parser.set_defaults(handler=_run)


def _run(args: argparse.Namespace) -> int:
    from trainmend.run import notices
    from trainmend.run.command import command_for
    from trainmend.run.options import budget_of
    from trainmend.run.records import REFUSED, Orders
    from trainmend.run.signals import die_like_the_job
    from trainmend.run.supervisor import supervise

    args.words = script_words(args)
    command = command_for(args.words)
    budget = None if args.memory is None else budget_of(args.memory, "--memory ")
    language = choose_language(args.lang)
    for output in filter(None, (args.report, args.html)):  # now, not after days of training
        refuse_to_overwrite(output, map(Path, args.words))
        refuse_unwritable(output)

    ending = supervise(command, Orders(budget, args.offload, args.fast, language))
    try:
        _conclude(ending, args, budget, language)
    except TrainmendError as error:
        notices.say(error.message, language)
    except Exception as error:  # whatever is wrong with us, the exit status stays the job's
        notices.say(notices.NOT_EXPLAINED.fill(reason=f"{type(error).__name__}: {error}"), language)
    if ending.refused:
        return REFUSED
    return die_like_the_job(-ending.status) if ending.status < 0 else ending.status


def _conclude(ending: "Ending", args: argparse.Namespace, budget: int | None, language: Language) -> None:
    failed = ending.refused or ending.status not in (0, -signal.SIGINT)
    if budget and not failed and not ending.status:
        _sum_up(ending, budget, language)
    if not (failed or args.report or args.html):
        return

    import json

    from trainmend.render import as_json, outline, write_terminal
    from trainmend.run.conclusion import conclude

    flags = [flag for flag, given in (("--offload", args.offload), ("--fast", args.fast)) if given]
    diagnosis, refusal = conclude(ending, [*flags, *args.words], budget, language)
    ending.refused = refusal is not None
    if failed and sys.stderr:
        with contextlib.suppress(OSError):
            print(file=sys.stderr)
            write_terminal(outline(diagnosis), sys.stderr)
    if args.report:
        smallest = refusal.smallest if refusal and not refusal.at_least else None
        report = {**as_json(diagnosis), "peak_memory": ending.main_record().peak, "smallest_memory": smallest}
        write_file(args.report, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    if args.html:
        write_html(args.html, outline(diagnosis))


def _sum_up(ending: "Ending", budget: int, language: Language) -> None:
    from trainmend.run import notices

    record = ending.main_record()
    if any(record.declined for record in ending.records):
        return
    if record.device and record.peak:
        notice = notices.PEAK.fill(
            peak=format_size(record.peak), device=record.device, budget=format_size(budget)
        )
    elif record.framework not in (None, "pytorch"):
        notice = notices.OTHER_FRAMEWORK.fill(framework=record.framework)
    else:
        notice = notices.NO_TRAINING
    notices.say(notice, language)

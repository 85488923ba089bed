"""The command line. Each subcommand's module has `register(subparsers)`, which sets a `handler`.

Those modules import what they work with inside their handlers, so that no command pays for another.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from trainmend.commands import check, explain, plan, run
from trainmend.errors import TrainmendError
from trainmend.language import choose_language

_COMMANDS = (explain, plan, run, check)
_WRONG_CALL = 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        status: int = args.handler(args)
    except TrainmendError as error:
        message = error.message.in_language(choose_language(getattr(args, "lang", None)))
        for line in (*error.detail.splitlines(), f"trainmend: {message}"):
            print("".join(mark if mark.isprintable() else "?" for mark in line), file=sys.stderr)
        return _WRONG_CALL
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would report the closed pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status


class _PrintVersion(argparse.Action):
    """argparse's own action needs the version up front, and reading it costs every command 30 ms."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("trainmend", version("trainmend"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainmend", description="Says why a training run failed, and makes the same job train."
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(subparsers)
    return parser

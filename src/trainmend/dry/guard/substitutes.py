"""Chooses what runs in place of the program or shell line that the script asked for.

A program that only looks runs. `mkdir` and its like are done in the overlay. One whose work the script
does not need is left out. Any other stops the run, unless the script can go on without its answer.
"""

import errno
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from trainmend.dry.guard import file_commands, programs, shell, smi
from trainmend.dry.guard.permit import Permit
from trainmend.dry.guard.shell import Command
from trainmend.dry.guard.stopping import Stop
from trainmend.dry.guard.view import View, failure

_NOT_FOUND = 127
_PRINT = (sys.executable, "-ISc", "import sys; print(end=sys.argv[1])")
_READS_ONLY = {
    "GIT_OPTIONAL_LOCKS": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass
class Request:
    folder: str
    environment: dict[str, str]
    listens: bool = False  # the script reads what the program prints
    expects_status: bool = False  # it would learn of a missing program from a shell, not by an exception
    complaint: str = ""  # for the script to find among the errors
    feeds: bool = False  # the script writes to the program's input
    settings: dict[str, str] = field(default_factory=dict)  # what the substitute needs in its environment


class Substitutes:
    """Each is a list of words to start directly, or a line for the shell."""

    def __init__(self, view: View, writable: Callable[[str, bool], str], stop: Stop, permit: Permit) -> None:
        self._view = view
        self._writable = writable
        self._stop = stop
        self._permit = permit

    def for_program(self, words: list[str], request: Request) -> list[str] | str:
        substitute = self._choose([Command(words)], request)
        if substitute == _NOT_FOUND:
            raise failure(errno.ENOENT, words[0])
        return self._ending(substitute, request) if isinstance(substitute, int) else substitute[0].words

    def for_line(self, line: str, request: Request) -> str:
        line = shell.with_answers(line, lambda inner: self._ask(inner, request))
        pipelines = shell.parse(line, request.environment)
        if pipelines is None:
            return self._ending(self._unknown([line], request), request)
        if len(pipelines) == 1 and not pipelines[0].in_background:
            substitute = self._choose(pipelines[0].expanded(request.folder), request)
            return self._ending(substitute, request) if isinstance(substitute, int) else _line(substitute)
        # Each may depend on the one before, so they run now, and the script's process only repeats them.
        status, printed = 0, b""
        for pipeline in pipelines:
            if pipeline.joint == ("&&" if status else "||"):
                continue
            substitute = self._choose(pipeline.expanded(request.folder), request)
            if isinstance(substitute, int):
                status = substitute
            elif not pipeline.in_background:  # there it would watch something, perhaps for ever
                done = self._run(_line(substitute), request)
                status, printed = done.returncode, printed + done.stdout
        if not printed:
            return self._ending(status, request)
        with tempfile.NamedTemporaryFile(delete=False) as kept:
            kept.write(printed)
        if sys.platform == "win32":
            return f'type "{kept.name}" & exit {status}'
        return f"cat {shlex.quote(kept.name)}; {self._ending(status, request)}"

    def refuse(self, words: list[str]) -> NoReturn:
        self._stop(f"running `{self._keep_from(words)}`")

    def _ask(self, line: str, request: Request) -> str:
        """What a line prints, if it only looks."""
        pipelines = shell.parse(line, request.environment) or []
        commands = pipelines[0].expanded(request.folder) if len(pipelines) == 1 else []
        if not commands or not all(programs.only_looks(command.words) for command in commands):
            return ""
        redirected = [self._redirected(command, request) for command in commands]
        return os.fsdecode(self._run(_line(redirected), request).stdout)

    def _choose(self, commands: list[Command], request: Request) -> list[Command] | int:
        """Commands that may run, or the exit status of what has been dealt with."""
        words = commands[0].words
        if len(commands) == 1 and words[0] == "cd":
            folder = os.path.join(request.folder, os.path.expanduser(words[-1] if words[1:] else "~"))
            request.folder = os.path.abspath(folder) if os.path.isdir(folder) else request.folder
            return int(not os.path.isdir(folder))
        if len(commands) == 1 and file_commands.knows(words):
            return int(not file_commands.perform(words, request.folder))
        others = [each.words for each in commands if not (programs.only_looks(each.words) or _is_tee(each))]
        if not others:
            try:
                return [self._redirected(command, request) for command in commands]
            except OSError:
                return 1
        if all(map(programs.is_dispensable, others)):
            self._keep_from(others[0])
            return 0
        if not self._is_installed(others[0][0], request) and not self._is_training():
            return _NOT_FOUND
        return self._unknown(others[0], request)

    def _unknown(self, words: list[str], request: Request) -> int:
        if request.listens:  # we cannot make up its answer, but those who ask are ready for its absence
            request.complaint = f"trainmend plan does not run `{self._keep_from(words)}` in a dry run"
            if request.expects_status:
                return _NOT_FOUND
            raise FileNotFoundError(errno.ENOENT, request.complaint)
        if not self._is_training():  # it may be what prepares the data
            self.refuse(words)
        self._keep_from(words)
        return 0

    def _is_training(self) -> bool:
        self._view.ledger.catch_up()
        return self._view.ledger.sealed

    def _is_installed(self, word: str, request: Request) -> bool:
        if sys.platform == "win32":  # most of its commands are no files
            return word != "nvidia-smi" or bool(shutil.which(word))
        if os.path.dirname(word):
            return os.path.exists(os.path.join(request.folder, word))
        return bool(shutil.which(word, path=request.environment.get("PATH", os.defpath)))

    def _keep_from(self, words: list[str]) -> str:
        line = " ".join(" ".join(words).split())
        self._view.ledger.block(programs.program_name(line.partition(" ")[0]).removesuffix("'s"))
        return line if len(line) <= 120 else line[:117] + "..."

    def _ending(self, status: int, request: Request) -> str:
        if sys.platform == "win32":
            return f"exit {status}"
        drain = "cat >/dev/null; " if request.feeds else ""
        complain = f"printf '%s\\n' {shlex.quote(request.complaint)} >&2; " if request.complaint else ""
        return f"{drain}{complain}exit {status}"

    def _redirected(self, command: Command, request: Request) -> Command:
        def for_reading(word: str) -> str:
            path = os.path.join(request.folder, word)
            with suppress(OSError):
                return word if not word or (location := self._view.readable(path)) == path else location
            return word

        def for_writing(word: str, keep: bool) -> str:
            return word and self._writable(os.path.join(request.folder, word), keep)

        program, *arguments = command.words
        name = programs.program_name(program)
        request.settings.update(_READS_ONLY)
        if programs.READERS.fullmatch(name):
            arguments = [for_reading(word) for word in arguments]
        elif name == "tee":
            arguments = [word if word == "-a" else for_writing(word, "-a" in arguments) for word in arguments]
        elif name == "pwd":  # which would name the scratch folder
            program, *arguments = ("echo", request.folder)
        elif name == "git":
            self._spare_git_index(command.words, request)
        elif name == "nvidia-smi" and not self._is_installed(program, request) and smi.has_gpu():
            program, *arguments = (*_PRINT, smi.answer(arguments))
        redirections = [
            (operator, for_reading(file) if operator == "<" else for_writing(file, ">>" in operator))
            for operator, file in command.redirections
        ]
        return Command([program, *arguments], redirections)

    def _spare_git_index(self, words: list[str], request: Request) -> None:
        """`git diff` and `git describe --dirty` rewrite the index whatever they are told. They get a copy."""
        options, rest = programs.split_git(words[1:])
        if not {"describe", "diff", "status"} & set(rest[:1]):
            return
        copy = os.path.join(tempfile.mkdtemp(), "index")
        with suppress(OSError):
            answer = self._run([words[0], *options, "rev-parse", "--absolute-git-dir"], request).stdout
            shutil.copy2(os.path.join(os.fsdecode(answer.strip()), "index"), copy)
        request.settings["GIT_INDEX_FILE"] = copy

    def _run(self, what: list[str] | str, request: Request) -> "subprocess.CompletedProcess[bytes]":
        with self._permit.granted():
            return subprocess.run(
                what,
                shell=isinstance(what, str),
                cwd=self._view.readable(request.folder),
                env={**request.environment, **request.settings},
                stdout=subprocess.PIPE,
                stderr=None if isinstance(what, str) else subprocess.DEVNULL,
                check=False,
            )


def _is_tee(command: Command) -> bool:
    return command.words[0] == "tee" and all(word == "-a" or word[:1] != "-" for word in command.words)


def _line(commands: list[Command]) -> str:
    return " | ".join(map(str, commands))

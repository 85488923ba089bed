"""Other processes. A fork keeps the guard. A program runs only if it is known to change nothing."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from trainmend.dry.guard import file_commands, programs, shell
from trainmend.dry.guard.backstop import Checks
from trainmend.dry.guard.patching import Call, Libraries, patch, replace_everywhere
from trainmend.dry.guard.permit import Permit
from trainmend.dry.guard.shell import Command
from trainmend.dry.guard.stopping import Stopper
from trainmend.dry.guard.view import View

_Function = Callable[..., Any]

# For each audit event that starts a program, the position of what names it.
_STARTS = {
    "os.exec": 1,
    "os.posix_spawn": 1,
    "os.spawn": 2,
    "os.startfile": 0,
    "os.system": 0,
    "pty.spawn": 0,
    "subprocess.Popen": 1,
    "_winapi.CreateProcess": 1,
}


def _words(command: Any) -> list[str]:
    return [
        os.fsdecode(word)
        for word in ([command] if isinstance(command, str | bytes | os.PathLike) else command)
    ]


class Processes:
    def __init__(self, view: View, writable: Callable[[str, bool], str], stopper: Stopper) -> None:
        self._view = view
        self._writable = writable
        self._stop, self._is_alarm = stopper.stop, stopper.is_alarm
        self._permit = Permit()
        self._children: set[int] = set()

    def install(self, libraries: Libraries) -> None:
        replace_everywhere(
            {os.system: self._system, **({os.fork: self._fork} if hasattr(os, "fork") else {})}
        )
        patch(subprocess, "Popen.__init__", self._popen)
        libraries.patch("_posixsubprocess", "fork_exec", self._fork_exec)
        for last_resort in ("_findLib_gcc", "_findLib_ld"):  # of `find_library`, which then runs a linker
            libraries.patch("ctypes.util", last_resort, lambda *_: None)

    def checks(self) -> Checks:
        starts = {event: partial(self._start, position) for event, position in _STARTS.items()}
        return {**starts, "os.kill": self._kill, "os.killpg": self._kill_group}

    def _system(self, original: Callable[[str], int], command: Any) -> int:
        line = os.fsdecode(command)
        commands = shell.parse(line, os.getcwd())
        line, settings = self._harmless(commands, [line], os.getcwd())
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in settings.items())
        with self._permit.granted():
            return original(line if sys.platform == "win32" else exports + line)

    def _popen(self, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        call, process = Call(args, kwargs), args[0]
        if self._permit.held:
            call.make(original)
            return
        words = _words(call.get(1, "args"))
        folder = os.path.abspath(os.fsdecode(call.get(10, "cwd") or os.curdir))
        in_shell = call.get(9, "shell")
        if not in_shell and words[1:2] == ["-c"] and programs.program_name(words[0]) in ("sh", "bash"):
            in_shell, words = True, words[2:]
        program = os.fsdecode(call.get(3, "executable") or words[0])
        commands = shell.parse(words[0], folder) if in_shell else [Command(words=[program, *words[1:]])]
        line, settings = self._harmless(commands, words, folder)
        if in_shell or not programs.only_looks([program, *words[1:]]):
            call.set(1, "args", line)
            call.set(3, "executable", None)
            call.set(9, "shell", True)
        elif commands and commands[0].words[1:] != words[1:]:
            call.set(1, "args", commands[0].words)
        if settings:
            call.set(11, "env", {**(call.get(11, "env") or os.environ), **settings})
        if call.get(10, "cwd"):
            call.set(10, "cwd", self._view.readable(folder))
        with self._permit.granted():
            call.make(original)
        self._children.add(process.pid)

    def _harmless(
        self, commands: list[Command] | None, words: list[str], folder: str
    ) -> tuple[str, dict[str, str]]:
        """The line to run in its place, and what that needs in its environment."""
        if not commands:
            self._refuse(words)
        if all(programs.only_looks(command.words) for command in commands):
            return self._redirect(commands, folder), self._spare_git_index(commands, folder)
        if not all(file_commands.knows(command.words) and command.joint != "|" for command in commands):
            self._refuse(words)
        succeeded = True
        for command in commands:
            if command.joint != ("||" if succeeded else "&&"):
                succeeded = file_commands.perform(command.words, folder)
        return f"exit {int(not succeeded)}", {}

    def _redirect(self, commands: list[Command], folder: str) -> str:
        for command in commands:
            for index, word in enumerate(command.words):
                if index and programs.program_name(command.words[0]) in programs.READERS:
                    with suppress(OSError):
                        path = os.path.join(folder, word)
                        command.words[index] = word if (at := self._view.readable(path)) == path else at
            try:
                command.redirections = [
                    (operator, file and self._writable(os.path.join(folder, file), ">>" in operator))
                    for operator, file in command.redirections
                ]
            except OSError:
                command.words, command.redirections = ["false"], []
        return " ".join(map(str, commands)).strip()

    def _spare_git_index(self, commands: list[Command], folder: str) -> dict[str, str]:
        """`git diff` and `git describe --dirty` rewrite the index whatever they are told. They get a copy."""
        for command in commands:
            options, rest = programs.split_git(command.words[1:])
            if programs.program_name(command.words[0]) == "git" and {"describe", "diff", "status"} & set(
                rest[:1]
            ):
                copy = os.path.join(tempfile.mkdtemp(), "index")
                question = [command.words[0], *options, "rev-parse", "--absolute-git-dir"]
                with suppress(OSError), self._permit.granted():
                    answer = subprocess.run(question, cwd=folder, capture_output=True, check=False).stdout
                    shutil.copy2(os.path.join(os.fsdecode(answer.strip()), "index"), copy)
                return {"GIT_INDEX_FILE": copy, "GIT_OPTIONAL_LOCKS": "0"}
        return {}

    def _fork(self, original: Callable[[], int]) -> int:
        if child := original():
            self._children.add(child)
        return child

    def _fork_exec(self, original: _Function, command: Any, *args: Any) -> Any:
        """How multiprocessing starts a fresh Python, with no audit event."""
        words = _words(command)
        # The tracker only removes the semaphores and shared memory that this process leaves behind.
        if not self._permit.held and not words[-1].startswith("from multiprocessing.resource_tracker import"):
            self._refuse(["multiprocessing's spawn"] if "from multiprocessing." in " ".join(words) else words)
        return original(command, *args)

    def _start(self, position: int, *arguments: Any) -> None:
        if not self._permit.held:
            self._refuse(_words(arguments[position] or arguments[0]))

    def _kill(self, process: int, signal: int) -> None:
        harmless = (signal == 0 and sys.platform != "win32") or self._is_alarm(process, signal)
        if not harmless and process != os.getpid() and process not in self._children:
            self._stop(f"os.kill({process}, {int(signal)})")

    def _kill_group(self, group: int, signal: int) -> None:
        if signal and group not in self._children:
            self._stop(f"os.killpg({group}, {int(signal)})")

    def _refuse(self, words: list[str]) -> NoReturn:
        line = " ".join(" ".join(words).split())
        self._view.ledger.block(programs.program_name(line.partition(" ")[0]).removesuffix("'s"))
        self._stop(f"running `{line if len(line) <= 120 else line[:117] + '...'}`")

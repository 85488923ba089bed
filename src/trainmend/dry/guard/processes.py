"""Other processes. A fork keeps the guard. A program would not, so it is vetted, and may be replaced."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from trainmend.dry.guard import programs, workers
from trainmend.dry.guard.backstop import Checks
from trainmend.dry.guard.patching import Call, Libraries, patch, replace_everywhere
from trainmend.dry.guard.permit import Permit
from trainmend.dry.guard.stopping import Stopper
from trainmend.dry.guard.substitutes import Request, Substitutes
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


def _ask_in_this_process(cpuinfo: Any) -> None:
    """py-cpuinfo would run itself in a fresh Python."""
    patch(cpuinfo, "get_cpu_info_json", lambda _: json.dumps(cpuinfo._get_cpu_info_internal()))


class Processes:
    def __init__(self, view: View, writable: Callable[[str, bool], str], stopper: Stopper) -> None:
        self._view = view
        self._stop, self._is_alarm = stopper.stop, stopper.is_alarm
        self._permit = Permit()
        self._substitutes = Substitutes(view, writable, stopper.stop, self._permit)
        self._children: set[int] = set()

    def install(self, libraries: Libraries) -> None:
        replace_everywhere(
            {os.system: self._system, **({os.fork: self._fork} if hasattr(os, "fork") else {})}
        )
        workers.install(libraries)
        patch(subprocess, "Popen.__init__", self._popen)
        libraries.patch("_posixsubprocess", "fork_exec", self._fork_exec)
        for last_resort in ("_findLib_gcc", "_findLib_ld"):  # of `find_library`, which then runs a linker
            libraries.patch("ctypes.util", last_resort, lambda *_: None)
        libraries.on_import("cpuinfo.cpuinfo", _ask_in_this_process)

    def checks(self) -> Checks:
        starts = {event: partial(self._start, position) for event, position in _STARTS.items()}
        return {**starts, "os.kill": self._kill, "os.killpg": self._kill_group}

    def _system(self, original: Callable[[str], int], command: Any) -> int:
        request = Request(os.getcwd(), dict(os.environ))
        line = self._substitutes.for_line(os.fsdecode(command), request)
        exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in request.settings.items())
        with self._permit.granted():
            return original(line if sys.platform == "win32" else exports + line)

    def _popen(self, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        call, process = Call(args, kwargs), args[0]
        if self._permit.held:
            call.make(original)
            return
        words, in_shell = _words(call.get(1, "args")), call.get(9, "shell")
        folder = os.path.abspath(os.fsdecode(call.get(10, "cwd") or os.curdir))
        given = os.environ if call.get(11, "env") is None else call.get(11, "env")
        request = Request(
            folder,
            {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()},
            listens=call.get(5, "stdout") == subprocess.PIPE,
            expects_status=bool(in_shell) and call.get(6, "stderr") == subprocess.PIPE,
            feeds=call.get(4, "stdin") == subprocess.PIPE,
        )
        substitute: list[str] | str
        if in_shell:
            substitute = self._substitutes.for_line(words[0], request)
        elif len(words) == 3 and words[1] == "-c" and programs.program_name(words[0]) in ("sh", "bash"):
            substitute = self._substitutes.for_line(words[2], request)
        else:
            program = os.fsdecode(call.get(3, "executable") or words[0])
            substitute = self._substitutes.for_program([program, *words[1:]], request)
        call.set(1, "args", substitute)
        call.set(3, "executable", None)
        call.set(9, "shell", isinstance(substitute, str))
        call.set(11, "env", {**request.environment, **request.settings})
        if call.get(10, "cwd"):
            call.set(10, "cwd", self._view.readable(folder))
        asked = args[1] if len(args) > 1 else words
        with self._permit.granted():
            call.make(original)
        process.args = asked  # for the script's error messages
        self._children.add(process.pid)

    def _fork(self, original: Callable[[], int]) -> int:
        parent = os.getpid()
        if child := original():
            self._children.add(child)
        else:
            workers.end_with(parent)
        return child

    def _fork_exec(self, original: _Function, command: Any, *args: Any) -> Any:
        """How multiprocessing starts a fresh Python, with no audit event."""
        words = _words(command)
        # The tracker only removes the semaphores and shared memory that this process leaves behind.
        if not self._permit.held and not words[-1].startswith("from multiprocessing.resource_tracker import"):
            self._substitutes.refuse(
                ["multiprocessing's spawn"] if "from multiprocessing." in " ".join(words) else words
            )
        return original(command, *args)

    def _start(self, position: int, *arguments: Any) -> None:
        if not self._permit.held:
            self._substitutes.refuse(_words(arguments[position] or arguments[0]))

    def _kill(self, process: int, signal: int) -> None:
        harmless = (signal == 0 and sys.platform != "win32") or self._is_alarm(process, signal)
        if not harmless and process != os.getpid() and process not in self._children:
            self._stop(f"os.kill({process}, {int(signal)})")

    def _kill_group(self, group: int, signal: int) -> None:
        if signal and group not in self._children:
            self._stop(f"os.killpg({group}, {int(signal)})")

"""How a dry run ends when the script is about to do what cannot be made harmless."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from trainmend.dry.guard import real

Stop = Callable[[str], NoReturn]


class Unguarded(BaseException):
    """Names the call that was not made. It is no `Exception`, so that the script's handlers let it by."""


class Stopper:
    """A forked worker that is stopped stops the first process too, which would wait for it for ever."""

    def __init__(self, on_stop: Callable[[str], None], note: str) -> None:
        self._on_stop = on_stop
        self._note = note
        self._first = os.getpid()

    def install(self) -> None:
        if sys.platform != "win32":
            with suppress(ValueError):  # not the main thread
                signal.signal(signal.SIGURG, self._hear)  # scripts leave this signal alone

    def stop(self, reason: str) -> NoReturn:
        if sys.platform != "win32" and os.getpid() != self._first:
            with suppress(OSError):
                with real.open(self._note, "ab") as note:
                    note.write(os.fsencode(reason) + b"\0")
                os.kill(self._first, signal.SIGURG)
        self._on_stop(reason)
        raise Unguarded(reason)

    def is_alarm(self, process: int, number: int) -> bool:
        return sys.platform != "win32" and (process, number) == (self._first, signal.SIGURG)

    def _hear(self, *_: object) -> None:
        try:
            with real.open(self._note, "rb") as note:
                reason = os.fsdecode(note.read().partition(b"\0")[0])
            real.unlink(self._note)
        except OSError:
            return
        if reason:
            self.stop(reason)

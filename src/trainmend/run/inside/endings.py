"""Hears how this process, its threads and its children end, and changes nothing about it."""

import contextlib
import functools
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn, Protocol

from trainmend.lookout.places import without_our_frames
from trainmend.lookout.post import Post
from trainmend.observed import Scene
from trainmend.run.inside.stacks import as_stack, lines_of
from trainmend.run.records import Exit, Failure

_LONGEST_TEXT = 100_000
_LONGEST_HEADLINE = 400


class Listener(Protocol):
    def raised(self, error: BaseException, in_thread: bool = False) -> None: ...
    def exiting(self) -> None: ...
    def child_ended(self, how: Exit) -> None: ...
    def leave(self) -> None: ...


def failure_of(error: BaseException, post: Post) -> Failure:
    at = time.time()
    text = "".join(traceback.format_exception(error))
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\n{text[-_LONGEST_TEXT // 2 :]}"
    headline = " ".join("".join(traceback.format_exception_only(error)).split())[:_LONGEST_HEADLINE]
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return Failure(at, text, headline, as_stack(lines_of(frames)), _scene_of(error, post))


def _scene_of(error: BaseException, post: Post) -> Scene:
    """Nothing may be imported after Ctrl-C: any `exec` makes Python forget that it is to die of SIGINT."""
    if isinstance(error, KeyboardInterrupt):
        return Scene()
    from trainmend.lookout.scene.capture import scene_of

    return scene_of(error, post)


def listen(listener: Listener) -> dict[str, Callable[[], None]]:
    """Returns what is to be done after certain modules are imported."""
    _hear_exceptions(listener)
    sys.exit = _Exit(listener)

    def hear_children(module: str) -> None:
        sys.modules[module].Popen.returncode = _Status(listener)

    return {
        "subprocess": functools.partial(hear_children, "subprocess"),
        "multiprocessing.popen_fork": functools.partial(hear_children, "multiprocessing.popen_fork"),
        "multiprocessing.process": functools.partial(_hear_targets, listener),
    }


def _hear_exceptions(listener: Listener) -> None:
    theirs, theirs_in_threads = sys.excepthook, threading.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        with contextlib.suppress(Exception):
            if isinstance(error, KeyboardInterrupt) and frames is error.__traceback__:
                _hide_our_frames(error)
                frames = error.__traceback__
            listener.raised(error)
        theirs(kind, error, frames)

    def in_thread(args: threading.ExceptHookArgs) -> None:
        with contextlib.suppress(Exception):
            if isinstance(args.exc_value, Exception):
                listener.raised(args.exc_value, in_thread=True)
        theirs_in_threads(args)

    sys.excepthook, threading.excepthook = excepthook, in_thread
    if theirs is sys.__excepthook__:  # libraries compare the two before they install their own
        vars(sys)["__excepthook__"] = excepthook


def _hide_our_frames(error: BaseException) -> None:
    """Ctrl-C can come in the middle of any of our functions."""
    frames = error.__traceback__ = without_our_frames(error.__traceback__)
    while frames:
        frames.tb_next = without_our_frames(frames.tb_next)
        frames = frames.tb_next


class _Exit:
    """Hydra, and the children of `torch.multiprocessing.spawn`, catch the job's exception and then exit.

    Like `sys.exit`, and unlike a function, this does not become a method when a class keeps it.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener, self._real = listener, sys.exit
        functools.update_wrapper(self, sys.exit)

    def __call__(self, status: Any = None, /) -> NoReturn:
        with contextlib.suppress(Exception):
            if threading.get_ident() == threading.main_thread().ident:
                if status and isinstance(error := sys.exc_info()[1], Exception):
                    self._listener.raised(error)
                self._listener.exiting()
        try:
            self._real(status)
        except SystemExit as leaving:
            leaving.__traceback__ = without_our_frames(leaving.__traceback__)
            raise

    def __reduce__(self) -> str:
        return "exit"


def _hear_targets(listener: Listener) -> None:
    """A child of `multiprocessing` prints its exception itself, and if it was forked it skips `atexit`."""
    base = sys.modules["multiprocessing.process"].BaseProcess
    real = base._bootstrap

    @functools.wraps(real)
    def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        target, is_its_own = process.run, "run" in vars(process)

        def run() -> None:
            del vars(process)["run"]  # it may be pickled for a child of its own
            if is_its_own:
                process.run = target
            try:
                target()
            except BaseException as error:
                error.__traceback__ = without_our_frames(error.__traceback__)
                if not isinstance(error, SystemExit):
                    with contextlib.suppress(Exception):
                        listener.raised(error)
                raise

        vars(process)["run"] = run
        try:
            return real(process, *args, **kwargs)
        finally:
            listener.leave()

    base._bootstrap = bootstrap


class _Status:
    """A `Popen.returncode` that tells us when it is set. With no `__get__`, reading it is as it was."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __set__(self, child: Any, status: int | None) -> None:
        was = vars(child).get("returncode")
        vars(child)["returncode"] = status
        if was is None and type(status) is int and type(pid := vars(child).get("pid")) is int:
            try:  # noqa: SIM105  (this runs in finalisers too, when modules may be gone)
                self._listener.child_ended(Exit(pid, status, time.time()))
            except Exception:
                pass

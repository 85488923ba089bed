"""Things that jobs do, each of which must go as it does without us: habits.py NAME..."""

import asyncio
import faulthandler
import importlib
import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path


def fail(*_):
    raise ValueError("no good")


def raises():
    try:
        fail()
    except ValueError as error:
        raise KeyError("nor this") from error


def own_excepthook():
    print(sys.excepthook is sys.__excepthook__)
    sys.excepthook = lambda *what: (print("mine"), sys.__excepthook__(*what))
    fail()


def thread_raises():
    thread = threading.Thread(target=fail, name="reader")
    thread.start()
    thread.join()
    print(threading.enumerate() == [threading.main_thread()])


def exits():
    class Program:
        leave = sys.exit

    print(pickle.loads(pickle.dumps(sys.exit)) is sys.exit, sys.exit.__name__)
    for arguments in (), (None,), (3,), ("why",), ((1, 2),):
        try:
            Program().leave(*arguments)
        except SystemExit as leaving:
            print(leaving.args, leaving.code, traceback.format_exc())
    sys.exit("the last word")


def framework_fails_to_import():
    class OldFinder:
        def find_module(self, *_):
            return None

    sys.meta_path.insert(1, OldFinder())
    sys.path.insert(0, ".")
    for name in "paddle", "torch":
        Path(f"{name}.py").write_text("import a_missing_library")
    importlib.invalidate_caches()
    try:
        import paddle  # noqa: F401
    except ImportError:
        traceback.print_exc()
    import torch  # noqa: F401


class Trainer(multiprocessing.get_context("fork").Process):
    def run(self):
        print("run" in vars(self), flush=True)
        fail()


def children_raise():
    children = [multiprocessing.get_context(how).Process(target=fail) for how in ("fork", "spawn")]
    for child in (*children, Trainer()):
        child.start()
        child.join()
        print(child.exitcode, flush=True)


def pools_and_programs():
    for how in "fork", "forkserver":
        with multiprocessing.get_context(how).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]), flush=True)
    print(subprocess.run(["sh", "-c", "exit 4"], preexec_fn=os.setsid).returncode)

    async def wait():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        child = await asyncio.create_subprocess_shell(f"kill -USR1 {os.getpid()}; exit 5")
        await heard.wait()
        return await child.wait()

    print(asyncio.run(wait()))


def forks():
    if not (child := os.fork()):
        os._exit(6)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def forks_beside_a_thread():
    forks()
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    forks()


def forks_with_green_threads():
    """As gevent has it: a new "thread" runs in the one that started it."""
    import _thread

    _thread.start_new_thread = lambda function, arguments: function(*arguments)
    forks()


def forks_many_times():
    deadline, statuses = time.monotonic() + 1.5, set()
    while time.monotonic() < deadline:
        if not (child := os.fork()):
            sys.exit(7)
        statuses.add(os.waitpid(child, 0)[1])
    print(statuses)


def execs():
    os.execv("/bin/sh", ["sh", "-c", "grep -E 'Sig(Blk|Pnd)' /proc/self/status; ls /proc/self/fd; exit 8"])


def closes_its_descriptors():
    os.closerange(3, 4096)
    if not (child := os.fork()):
        results = [os.open("results", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in range(20)]
        os.close(results[-1])
        os.abort()
    os.waitpid(child, 0)
    print(Path("results").read_text())


def handles_signals():
    print([signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)], flush=True)
    for handler in signal.SIG_DFL, lambda *_: os._exit(9):
        signal.signal(signal.SIGTERM, handler)
        if not (child := os.fork()):
            signal.raise_signal(signal.SIGTERM)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    print(signal.sigwait([signal.SIGUSR1]))


def is_interrupted():
    sys.excepthook = lambda *what: print("mine")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)


def is_terminated():
    signal.raise_signal(signal.SIGTERM)


def own_faulthandler():
    signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    signal.raise_signal(signal.SIGTERM)
    if not faulthandler.is_enabled():
        faulthandler.enable(all_threads=False)
    os.abort()


def handles_signals_around_paddle():
    for number in signal.SIGTERM, signal.SIGUSR1:
        signal.signal(number, lambda number, _: print("early", number, flush=True))
    import paddle  # noqa: F401

    def ends():
        for number in signal.SIGTERM, signal.SIGUSR1:
            if not (child := os.fork()):
                for stream in 1, 2:  # Paddle's own handler prints the time
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                signal.raise_signal(number)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

    ends()
    signal.signal(signal.SIGTERM, lambda number, _: print("late", number, flush=True))
    ends()
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for habit in sys.argv[1:]:
        globals()[habit]()

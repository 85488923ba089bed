"""Runs calls of `decoding.py` in a process for each core, while the caller goes on reading.

They are fresh interpreters, and no copies of the caller. So a decoder that crashes costs one file, a script
needs no `__main__` guard, and a caller's `LOAD_TRUNCATED_IMAGES` hides nothing.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from trainmend.errors import TrainmendError
from trainmend.language import Text

Call = tuple[Any, ...]  # a function's name, then its arguments
_Task = tuple[Call, Callable[[Any], None]]

_START = "import sys; sys.path[:] = sys.argv[1:]; from trainmend.datasets.images.worker import serve; serve()"
_LARGEST_BATCH = 256
_CALLS_FOR_A_PROCESS = 8
_TICK = 0.1
_BROKEN = Text("the image decoder does not work in this Python", "图片解码器在当前的 Python 环境中无法工作")


class Pool:
    """Use it in a `with` block. A call that crashes its process is answered with None."""

    def __init__(self) -> None:
        self.asked = self.answered = 0
        self._cores = _cores()
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._workers: list[tuple[threading.Thread, _Worker]] = []
        self._changed = threading.Condition()
        self._failure: Exception | None = None

    def __enter__(self) -> "Pool":
        self._grow()  # it loads its decoder while the caller lists the files
        return self

    def __exit__(self, *_: object) -> None:
        for _thread, worker in self._workers:
            worker.stop()
            self._tasks.put(None)
        for thread, _worker in self._workers:
            thread.join()

    def ask(self, call: Call, take: Callable[[Any], None]) -> None:
        """`take` gets the answer, on another thread."""
        self.asked += 1
        if len(self._workers) < self._cores and self.asked % _CALLS_FOR_A_PROCESS == 0:
            self._grow()
        self._tasks.put((call, take))

    def wait(self) -> None:
        with self._changed:
            while not self._failure and self.answered < self.asked:
                self._changed.wait(_TICK)
        if self._failure:
            raise self._failure

    def _grow(self) -> None:
        worker = _Worker()
        thread = threading.Thread(target=self._drive, args=(worker,), daemon=True)
        self._workers.append((thread, worker))
        thread.start()

    def _drive(self, worker: "_Worker") -> None:
        try:
            while batch := self._next_batch():
                for (_, take), answer in zip(batch, worker.run([call for call, _ in batch]), strict=True):
                    take(answer)
                with self._changed:
                    self.answered += len(batch)
                    self._changed.notify()
        except Exception as failure:
            self._failure = self._failure or failure
        finally:
            worker.reap()

    def _next_batch(self) -> list[_Task]:
        """Batches shrink with the queue, so that all the processes finish together."""
        batch: list[_Task] = []
        with suppress(Empty):
            while task := self._tasks.get(block=not batch):
                batch.append(task)
                if len(batch) >= min(_LARGEST_BATCH, self._tasks.qsize() // (2 * self._cores)):
                    return batch
            return []
        return batch


class _Worker:
    def __init__(self) -> None:
        self._is_stopped = False
        self._process = self._start()

    def run(self, calls: list[Call]) -> list[Any]:
        if not self._is_stopped and (answers := self._exchange(calls)) is not None:
            return answers
        self.reap()
        if self._is_stopped:
            raise InterruptedError
        self._process = self._start()
        if self._exchange([]) is None:
            raise TrainmendError(_BROKEN)
        return [None] if len(calls) == 1 else [self.run([call])[0] for call in calls]

    def stop(self) -> None:
        self._is_stopped = True
        self._process.kill()

    def reap(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()

    def _exchange(self, calls: list[Call]) -> list[Any] | None:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests
        assert answers
        try:
            requests.write(pickle.dumps(calls))
            requests.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        if isinstance(answer, str):
            raise TrainmendError(_BROKEN, answer)
        return list(answer)

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        # A data set's folder may be the current one, and nothing in it is to be imported.
        path = [*filter(None, sys.path), str(Path(__file__).parents[3])]
        return subprocess.Popen(
            [sys.executable, "-S", "-c", _START, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the caller's to handle, and must not pass for a crash
        )


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:  # a container sees all of its host's
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, -(-quota // period))

"""Run a job as it is, but pause it after each update and take orders from benchmarks/memory.py.

    python observe.py SOCKET SETTINGS JOB.py ARGS...

SOCKET is an open descriptor, and SETTINGS is JSON. Each order is a line of JSON, and so is its answer.
The job keeps `model` and `optimizer` in globals, and is stopped when the socket closes.
"""

import functools
import hashlib
import json
import os
import socket
import sys
import time
from pathlib import Path

import psutil
import torch
from race import peers
from torch.optim.optimizer import register_optimizer_step_post_hook


class Observer:
    def __init__(self, channel, settings, job):
        self._channel, self._settings, self._job = channel, settings, job
        self._peer = self._started = None

    def optimizer_made(self):
        if self._started is None:
            model, resident = self._job["model"], psutil.Process().memory_info().rss
            if name := self._settings["peer"]:
                self._peer = peers.PEERS[name](model, **self._settings["options"])
            self._pause({"pid": os.getpid(), "resident": resident})

    def updated(self, *_):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._pause(time.perf_counter() - self._started)

    def sizes(self):
        states = self._job["optimizer"].state.values()
        on_gpu = torch.cuda.is_initialized()
        return {
            "weights": sum(weight.nbytes for weight in self._job["model"].parameters()),
            "optimizer": sum(
                part.nbytes for state in states for part in state.values() if torch.is_tensor(part)
            ),
            "allocated": torch.cuda.max_memory_allocated() if on_gpu else 0,
            "reserved": torch.cuda.max_memory_reserved() if on_gpu else 0,
        }

    def digest(self):
        """Of the weights, the buffers and the generators."""
        digest = hashlib.sha256(torch.get_rng_state().numpy())
        if torch.cuda.is_initialized():
            digest.update(torch.cuda.get_rng_state().numpy())
        for tensor in self._job["model"].state_dict().values():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def count_blocks(self):
        return len(self._peer.blocks)

    def checkpoint_first(self, count):
        self._peer.choose(count)
        torch.cuda.empty_cache()

    def _pause(self, answer):
        sys.stdout.flush()
        while True:
            print(json.dumps(answer), file=self._channel, flush=True)
            if not (line := self._channel.readline()):
                sys.exit()
            order, *arguments = json.loads(line)
            if order == "step":
                break
            answer = getattr(self, order)(*arguments)
        self._started = time.perf_counter()


def call_when_an_optimizer_is_made(callback):
    """That is the one moment when every job's model is complete and has not yet run."""
    initialize = torch.optim.Optimizer.__init__

    @functools.wraps(initialize)
    def initialize_and_call(*args, **kwargs):
        initialize(*args, **kwargs)
        callback()

    torch.optim.Optimizer.__init__ = initialize_and_call


def main():
    descriptor, settings, *sys.argv = sys.argv[1:]
    settings, script = json.loads(settings), sys.argv[0]
    if settings["deterministic"]:
        torch.use_deterministic_algorithms(True, warn_only=True)
    job = {"__name__": "__main__", "__file__": script}
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    observer = Observer(connection.makefile("rw"), settings, job)
    call_when_an_optimizer_is_made(observer.optimizer_made)
    register_optimizer_step_post_hook(observer.updated)
    exec(compile(Path(script).read_text(), script, "exec"), job)


if __name__ == "__main__":
    main()

"""The fault that a job is to have: FAULT on rank CULPRIT, at step 5."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time

FAULT, CULPRIT = os.environ.get("FAULT", ""), int(os.environ.get("CULPRIT", 0))
RANK = int(os.environ.get("PADDLE_TRAINER_ID") or os.environ.get("RANK", 0))


def has(fault, step=5):
    return (fault, RANK, step) == (FAULT, CULPRIT, 5)


def strike(step):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if has("deadlock", step):
        lock = threading.Lock()
        with lock:
            lock.acquire()  # deadlock
    while has("busy-loop", step):
        sum(range(100_000))
    if has("holds-the-gil", step):
        ctypes.PyDLL(None).sleep(3600)  # holds-the-gil
    if has("suspended", step):
        os.kill(os.getpid(), signal.SIGSTOP)
    if has("killed", step):
        os.kill(os.getpid(), signal.SIGKILL)
    if has("segfault", step):
        ctypes.string_at(0)  # segfault
    if has("exits", step):
        sys.exit(0)
    if has("late", step):
        time.sleep(3600)  # late

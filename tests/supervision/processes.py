"""Finds and waits for the processes of one test."""

import contextlib
import time
import uuid

import psutil

_MARK = "TRAINMEND_TEST_MARK"


class Marked:
    """The processes that were started with its `environment`, wherever they have got to since."""

    def __init__(self):
        self.environment = {_MARK: uuid.uuid4().hex}

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self.environment[_MARK]:
                    found.append(process)
        return found

    def kill(self):
        """All in one instant, as when a machine loses power."""
        while processes := self.alive():
            for act in psutil.Process.suspend, psutil.Process.kill:
                for process in processes:
                    with contextlib.suppress(psutil.Error):
                        act(process)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return answer

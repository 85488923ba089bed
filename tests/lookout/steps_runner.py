"""Runs each case of a module in a fork of one interpreter, beneath a framework's `steps` lookout.

A case is a function named `case_*` that takes a `Watch`, and asserts.
"""

import ast
import importlib
import json
import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path

from trainmend.lookout.post import Post

HERE = Path(__file__).parent


class Watch:
    def __init__(self, framework):
        self._framework = framework
        self._over = threading.Event()
        self._ticking = threading.Thread(target=self._tick, daemon=True)
        self.post = None

    def start(self, *other_parts, **options):
        self.post = Post(**options)
        for part in ("steps", *other_parts):
            importlib.import_module(f"trainmend.frameworks.{self._framework}.lookout.{part}").install(
                self.post
            )
        self._ticking.start()
        return self.post

    def counts(self):
        vitals = self.post.vitals
        return vitals.calls, vitals.forwards, vitals.backwards, vitals.updates

    def lines(self, cause):
        """Those said by the time that the process leaves."""
        self._over.set()
        self._ticking.join()
        for call in self.post.on_tick:
            call()
        return [alarm.text.en for alarm in self.post.alarms if alarm.cause == cause]

    def _tick(self):
        while not self._over.wait(0.2):
            for call in self.post.on_tick:
                try:
                    call()
                except Exception as error:
                    self.post.fault("tick", error)


def line_of(text, function):
    """As an alarm names the first line of `function` that holds `text`."""
    code = function.__code__
    lines = Path(code.co_filename).read_text().splitlines()
    number = next(n for n in range(code.co_firstlineno, len(lines)) if text in lines[n])
    return f"{Path(code.co_filename).name}:{number + 1}"


def cases_in(module):
    tree = ast.parse((HERE / f"{module}.py").read_text())
    return [node.name[5:] for node in tree.body if getattr(node, "name", "").startswith("case_")]


def outcomes(framework, module, names):
    """Each case's traceback, or "" if it has passed."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(HERE.parent)}
    command = [sys.executable, "-m", "lookout.steps_runner", framework, module, *names]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1500)
    found = dict(json.loads(line[4:]) for line in done.stdout.splitlines() if line.startswith("=== "))
    return {name: found.get(name, f"it died:\n{done.stderr[-3000:]}") for name in names}


def _run(framework, case):
    watch = Watch(framework)
    try:
        case(watch)
        assert not (watch.post and watch.post.faults), watch.post.faults
    except BaseException:
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    cases = importlib.import_module(f"lookout.{sys.argv[2]}")
    for name in sys.argv[3:]:
        if not (child := os.fork()):
            print("\n===", json.dumps([name, _run(sys.argv[1], getattr(cases, f"case_{name}"))]), flush=True)
            os._exit(0)
        os.waitpid(child, 0)

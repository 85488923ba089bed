"""One training process, which takes a step when it is told to."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_BENCHMARKS = Path(__file__).parent.parent
_ENDLESS = ["--steps", str(10**9)]
_EXIT_SECONDS = 30
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception)\b|trainmend.*: error:).*", re.MULTILINE)
_SETTLED = re.compile(r"--fast: (\d+ blocks are|nothing is) compiled")
_MOST_STEPS_TO_SETTLE = 200
_ENVIRONMENT = {
    # Left to hoard, malloc would inflate the plain peak, and with it the budgets.
    "MALLOC_MMAP_THRESHOLD_": "131072",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}


class RunError(Exception):
    """The process ended, or hung. `smallest` is the budget that trainmend named, if it refused."""

    def __init__(self, reason, smallest=None):
        super().__init__(reason)
        self.smallest = smallest


class Runner:
    def __init__(self, script, arguments, contender, device, options):
        self.gauge, self.seconds = device.gauge(), []
        self.resident_at_start = None
        self._verbose, self._label = options.verbose, contender.label
        self._folder = tempfile.TemporaryDirectory()
        self._report, self._stdout, self._stderr = (
            Path(self._folder.name, name) for name in ("report.json", "stdout", "stderr")
        )
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(options.patience)
        self._answers = self._socket.makefile()

        settings = {
            "peer": contender.peer,
            "options": contender.options,
            "deterministic": options.deterministic,
        }
        job = [_BENCHMARKS / "jobs" / script, *arguments, *_ENDLESS]
        command = [_BENCHMARKS / "observe.py", str(theirs.fileno()), json.dumps(settings), *job]
        if contender.ours:
            memory = ["--memory", str(contender.budget)] if contender.budget else []
            command = [
                "-m",
                "trainmend",
                "run",
                "--lang=en",
                *memory,
                *contender.flags,
                "--report",
                self._report,
                *command,
            ]
        environment = _ENVIRONMENT | dict(os.environ)
        if options.deterministic:
            environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        with theirs, self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def wait_until_built(self):
        if self.resident_at_start is None:
            with self.gauge.turn():
                hello = self._answer()
            self.gauge.follow(hello["pid"])
            self.resident_at_start = hello["resident"]

    def step(self, count=1):
        self.wait_until_built()
        for _ in range(count):
            self.seconds.append(self.ask("step"))
        return self.seconds[-1]

    def settle(self):
        """Step until --fast says that it has made its choices."""
        for _ in range(_MOST_STEPS_TO_SETTLE):
            if _SETTLED.search(self._stderr.read_text(errors="replace")):
                return
            self.step()
        raise RunError(f"still compiling after {_MOST_STEPS_TO_SETTLE} steps")

    def ask(self, *order):
        """Call a method of the `Observer` in observe.py."""
        with self.gauge.turn():
            with contextlib.suppress(ConnectionError):
                self._socket.sendall(json.dumps(order).encode() + b"\n")
            return self._answer()

    def results(self):
        """All that the job has learnt and printed so far."""
        return self.ask("digest"), self._stdout.read_text()

    def close(self):
        self._stop()
        if self._verbose and self._stderr.exists() and (text := self._stderr.read_text(errors="replace")):
            print(f"--- {self._label}\n{text}", end="", file=sys.stderr)
        self._folder.cleanup()

    def _answer(self):
        try:
            if line := self._answers.readline():
                return json.loads(line)
        except TimeoutError:
            raise RunError(f"no step in {self._socket.gettimeout():.0f} s") from None
        except ConnectionError:
            pass
        self._stop()
        report = json.loads(self._report.read_text()) if self._report.exists() else {}
        errors = _ERROR.findall(self._stderr.read_text(errors="replace"))
        reason = errors[-1][:160] if errors else f"ended with status {self._process.returncode}"
        raise RunError(reason, report.get("smallest_memory"))

    def _stop(self):
        self._answers.close()
        self._socket.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

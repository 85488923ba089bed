"""Runs a script under the guard in a real process, and checks that the user's files are as they were."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import trainmend

_START = """
import atexit, json, os, sys
from pathlib import Path
from trainmend.dry.guard import Guard, Unguarded

scratch, stops = Path(sys.argv[1]), []
guard = Guard(scratch, stops.append)

@atexit.register
def report():
    outcome = {"diverted": guard.diverted(), "blocked": guard.blocked(), "stops": stops}
    (scratch / "outcome").write_text(json.dumps(outcome))

def fails(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{function}{args} did not fail")
"""

# As on macOS and Windows. Otherwise a hole in our own guard would be hidden by the system's.
_WITHOUT_LANDLOCK = "import trainmend.dry.guard.landlock as landlock; landlock.confine = lambda _: False"


class _Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.heard.append(f"{self.command} {self.path}")
        self.send_response(200)
        for header in (("Content-Length", "2"), ("ETag", '"abc"'), ("X-Repo-Commit", "1" * 40)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else b"{}")

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@contextmanager
def recording_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Recorder) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def project(folder):
    (folder / "out" / "logs").mkdir(parents=True)
    (folder / "out" / "best.pt").write_text("real weights")
    (folder / "out" / "logs" / "train.log").write_text("epoch 1\n")
    (folder / "config.txt").write_text("lr=1")
    (folder / "latest").symlink_to("out/best.pt")
    (folder / "results").symlink_to("out")
    return folder


def snapshot(folder):
    def state(path):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.is_file() and status.st_size
        if content and path.is_file() and status.st_size < 1 << 24:
            content = (content, path.read_bytes())
        return content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns

    return {path: state(path) for path in (folder, *folder.rglob("*"))}


def dry(folder, script, before="", landlock=False, **environment):
    """`before` runs ahead of the guard. GUARD_PYTHON names another interpreter to test."""
    parts = (_START, "" if landlock else _WITHOUT_LANDLOCK, before, "guard.install()", script)
    source = "\n".join(map(textwrap.dedent, parts))
    paths = [
        str(Path(trainmend.__file__).parents[1]),
        str(Path(__file__).parent),
        *filter(None, [os.getenv("PYTHONPATH")]),
    ]
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    was = snapshot(folder)
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.run(
            [os.getenv("GUARD_PYTHON", sys.executable), "-c", source, scratch],
            cwd=folder,
            env={**inherited, "PYTHONPATH": os.pathsep.join(paths), **environment},
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert snapshot(folder) == was
        assert process.returncode == 0, process.stderr
        outcome = json.loads(Path(scratch, "outcome").read_text())
    outcome["diverted"] = [os.path.relpath(path, folder.resolve()) for path in outcome["diverted"]]
    return SimpleNamespace(**outcome, stdout=process.stdout, stderr=process.stderr)

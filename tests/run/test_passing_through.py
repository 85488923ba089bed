"""The job's arguments, streams, signals and exit status are as they would be without us."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from run.launching import ENVIRONMENT, RUN, reported, run, script

SHOW = "import sys; print(sys.argv, sys.path, __name__)"
DISK_FULL = "OSError: [Errno 28] No space left on device"


@pytest.mark.parametrize("start", [["job.py"], ["-m", "job"], ["-c", SHOW], ["."]])
def test_arguments_and_path_are_pythons_own(start, tmp_path):
    script(tmp_path, SHOW)
    script(tmp_path, SHOW, "__main__.py")
    words = [*start, "--memory", "x y", "-m", "--", "-h", "--la"]
    expected = subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True, env=ENVIRONMENT)
    done = run(*words, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (expected, "")


def test_every_byte_passes_through_all_three_streams():
    data = bytes(range(256)) * 4000
    code = "data = open(0, 'rb').read()\nfor out in 1, 2: open(out, 'wb', closefd=False).write(data)"
    done = run("-c", code, input=data, text=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, data)


def test_merged_streams_keep_their_order():
    done = run(
        "-c", "import os\nfor i in range(500): os.write(1 + i % 2, b'%d ' % i)", stderr=subprocess.STDOUT
    )
    assert done.stdout.split() == [str(i) for i in range(500)]


def test_other_open_descriptors_reach_the_job():
    source, sink = os.pipe()
    run("-c", f"import os; os.write({sink}, b'hello')", pass_fds=[sink])
    os.close(sink)
    assert os.read(source, 9) == b"hello"


@pytest.mark.parametrize("status", [0, 1, 2, 42])
def test_exit_status(status, tmp_path):
    done, report = reported(tmp_path, "-c", f"raise SystemExit({status})")
    assert done.returncode == status
    assert (report["version"], report["cause"] == "none") == (1, status == 0)
    assert report["peak_memory"] >= 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_death_by_a_signal_is_ours_too(number, tmp_path):
    done, report = reported(tmp_path, "-c", f"import os; os.kill(os.getpid(), {int(number)})")
    assert done.returncode == -number
    assert "job.killed" in (report["cause"], *(other["cause"] for other in report["alternatives"]))


def test_a_crash_in_native_code_names_the_users_line(tmp_path):
    job = script(
        tmp_path, "import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()\n"
    )
    done = run(job)
    assert done.returncode == -signal.SIGABRT
    assert "job.py:3" in done.stderr


COUNTING = """
    import signal, sys, time
    count = []
    signal.signal(int(sys.argv[1]), lambda *_: count.append(1))
    print("ready", flush=True)
    while not count:
        time.sleep(0.01)
    time.sleep(0.6)
    sys.exit(10 + len(count))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(number, send, tmp_path):
    command = [*RUN, script(tmp_path, COUNTING), str(int(number))]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as ours:
        ours.stdout.readline()
        send(ours.pid, number)
        assert ours.wait(60) == 11


def test_an_ignored_signal_stays_ignored():
    code = "from signal import *; print(getsignal(SIGHUP).name, pthread_sigmask(SIG_BLOCK, []))"
    done = run("-c", code, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert done.stdout == "SIG_IGN set()\n"


def test_the_job_outlives_a_killed_supervisor(tmp_path):
    code = "import sys; print('ready', flush=True); input(); print('still here', file=sys.stderr)"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RUN, "-c", code], env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}, **pipes) as ours:
        ours.stdout.readline()
        ours.kill()
        assert ours.communicate(b"\n", timeout=60)[1] == b"still here\n"


def test_a_terminal_stays_a_terminal_and_a_failure_on_it_is_explained():
    screen, terminal = pty.openpty()
    code = f"import os, sys; print(*map(os.isatty, range(3))); sys.exit({DISK_FULL!r})"
    run("-c", code, stdin=terminal, stdout=terminal, stderr=terminal)
    time.sleep(0.1)  # the kernel hands a terminal's output over a moment later
    shown = os.read(screen, 1 << 16).decode()
    assert shown.startswith("True True True")
    assert "disk.full" in shown


@pytest.mark.parametrize("to_file", [False, True])
def test_what_native_code_writes_is_explained(to_file, tmp_path):
    log = tmp_path / "train.log"
    log.write_text("RuntimeError: CUDA out of memory. That was yesterday's run.\n")
    with log.open("a") as file:
        words = ["--", "sh", "-c", f"echo '{DISK_FULL}' >&2; exit 3"]
        done, report = reported(tmp_path, *words, stderr=file if to_file else subprocess.PIPE)
    assert (done.returncode, report["cause"]) == (3, "disk.full")


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    script(tmp_path, "print('theirs')", "sitecustomize.py")
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    done = run("-c", "import sitecustomize; print(sitecustomize.__file__)", env={"PYTHONPATH": path})
    assert done.stdout.split()[-2:] == ["theirs", str(tmp_path / "sitecustomize.py")]


def test_no_framework_is_loaded_and_nothing_is_left_behind(tmp_path):
    done = run(
        "--memory", "1GB", "-c", "import sys; print('torch' in sys.modules)", env={"TMPDIR": str(tmp_path)}
    )
    assert done.stdout == "False\n"
    assert list(tmp_path.iterdir()) == []


def test_chinese_and_html(tmp_path):
    page = tmp_path / "page.html"
    done = run("--lang", "zh", "--html", page, "-c", "raise ValueError('<script>')")
    assert any("\u4e00" <= char <= "\u9fff" for char in done.stderr)
    assert "&lt;script&gt;" in page.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "missing.py: no such script"),
        (["--", "no-such-program"], "cannot start no-such-program"),
        (["--memory", "lots", "job.py"], "such as 16GB"),
        (["--memory", "16", "job.py"], "such as 16GB"),
        (["--report", "job.py", "job.py"], "will not be overwritten"),
        (["--report", "no/such/folder.json", "job.py"], "cannot be written"),
    ],
)
def test_a_wrong_call_starts_nothing(words, message, tmp_path):
    job = Path(script(tmp_path, "print('started')"))
    done = run(*words, cwd=tmp_path)
    assert (done.returncode, done.stdout, job.read_text()) == (2, "", "print('started')")
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_a_job_that_is_getting_on_has_no_source_kept_in_its_memory(tmp_path):
    source = "import linecache, time\n" + "time.sleep(0.05)\n" * 30 + "print(list(linecache.cache))\n"
    assert "job.py" not in run(script(tmp_path, source)).stdout

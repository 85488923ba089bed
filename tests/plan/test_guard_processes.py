import os
import shutil
import subprocess
import sys

import pytest
from plan.guarded import dry, project

from trainmend.dry.guard import programs, shell


@pytest.fixture
def folder(tmp_path):
    return project(tmp_path / "project")


def test_file_commands_are_done_in_the_overlay(folder):
    outcome = dry(
        folder,
        """
        import subprocess
        assert os.system("mkdir -p 'my runs/a' && cp *.txt 'my runs/a'; rm -rf out/*") == 0
        assert os.listdir("out") == [] and os.listdir("my runs/a") == ["config.txt"]
        assert os.system("rm missing && touch never") == 256 and not os.path.exists("never")
        subprocess.run(["mv", "a", "../out"], cwd="my runs", check=True)
        subprocess.check_call("ln -sfn out/a results", shell=True)
        subprocess.check_call(["bash", "-c", "cp -r . out/code"])
        assert subprocess.check_output(["cat", "results/config.txt"]) == b"lr=1"
        assert os.popen("wc -c out/code/config.txt").read().split()[0] == "4"
        os.system("echo lr=2 | grep lr >> config.txt 2>/dev/null")
        assert Path("config.txt").read_text() == "lr=1lr=2\\n"

        line = "mkdir new && cd new && echo a,b | tee log > copy && cp l* .. ; cut -d, -f2 < ../log; ls"
        assert subprocess.getoutput(line) == "b\\ncopy\\nlog"
        assert os.system("[ -d new ] || mkdir never") == 0 and not os.path.exists("never")
        assert os.system("mkdir new/$(uname -s) && cp `pwd`/log new") == os.system("export GPUS=0") == 0
        assert os.path.isdir(f"new/{os.uname().sysname}")
        assert os.system("tail -f config.txt &> seen &") == 0
        answer = subprocess.check_output("echo $GPUS $UNSET_NAME", shell=True, env={"GPUS": "0,1"})
        assert answer == b"0,1\\n"
        """,
    )
    assert outcome.stops == []


def test_other_programs_stop_the_run(folder):
    outcome = dry(
        folder,
        """
        import subprocess
        fails(Unguarded, os.system, "tar xf data.tar")
        fails(Unguarded, os.system, "rm config.txt; sed -i s/1/2/ out/best.pt")
        fails(Unguarded, os.system, "echo $(rm config.txt)")
        fails(Unguarded, subprocess.run, [sys.executable, "-c", "open('config.txt', 'w')"])
        fails(Unguarded, os.execv, "/bin/rm", ["rm", "config.txt"])
        fails(Unguarded, os.posix_spawn, "/bin/rm", ["rm", "config.txt"], {})
        """,
    )
    assert outcome.stops[0] == "running `tar xf data.tar`"
    assert {"tar", "sed"} <= set(outcome.blocked)


def test_a_script_goes_on_without_programs_that_it_can_spare(folder):
    (folder / "report.sh").write_text("#!/bin/sh\ntouch ran")
    (folder / "report.sh").chmod(0o755)
    outcome = dry(
        folder,
        """
        import subprocess
        subprocess.run(["tar", "czf", "code.tgz", "out"], check=True)
        assert os.system("chmod -R 700 out") == 0
        fails(FileNotFoundError, subprocess.run, ["not-installed", "--now"])
        assert os.system("not-installed || touch instead") == 0 and os.path.exists("instead")
        error = fails(FileNotFoundError, subprocess.check_output, ["./report.sh", "--version"])
        assert "does not run `./report.sh --version`" in str(error)
        asked = subprocess.run("./report.sh | wc -l", shell=True, capture_output=True)
        assert asked.returncode == 127 and b"does not run `./report.sh`" in asked.stderr
        fails(Unguarded, subprocess.run, ["./report.sh"])
        guard.seal()
        assert subprocess.run(["./report.sh"], input=bytes(1 << 20), check=True).args == ["./report.sh"]
        assert os.system("for name in a b; do touch $name; done") == 0
        """,
    )
    assert outcome.stops == ["running `./report.sh`"]
    assert outcome.blocked[:3] == ["tar", "chmod", "report.sh"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it stops the run")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_keep_the_guard_however_they_are_started(folder, method):
    script = f"""
        import concurrent.futures, multiprocessing
        multiprocessing.set_start_method({method!r})
        with concurrent.futures.ProcessPoolExecutor(1) as pool, multiprocessing.Manager() as manager:
            pool.submit(os.remove, "config.txt").result()
            assert manager.list([1])[0] == 1
    """
    outcome = dry(folder, script)
    assert (outcome.diverted, outcome.stops) == (["config.txt"], [])


def test_workers_end_with_the_dry_run(folder):
    script = """
        import multiprocessing, time
        multiprocessing.get_context("fork").Process(target=lambda: (time.sleep(20), print("late"))).start()
        report()
        os._exit(0)
    """
    assert dry(folder, script).stdout == ""


def test_the_standard_library_may_ask_about_the_machine(folder):
    script = """
        import ctypes.util, platform, uuid
        platform.platform(), platform.processor(), platform.architecture(), uuid.uuid1()
        assert ctypes.util.find_library("no_such_library") is None
    """
    assert dry(folder, script, landlock=True).stops == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_answers_without_refreshing_its_index(folder):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "maintenance.auto=false"]
    for command in ("init -q", "add .", "commit -qm first"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)
    os.utime(folder / "config.txt", (5, 5))
    (folder / "out" / "best.pt").write_text("better weights")
    dry(
        folder,
        """
        from subprocess import check_output
        assert len(check_output(["git", "rev-parse", "HEAD"]).strip()) == 40
        assert check_output(["git", "-C", "out", "describe", "--always", "--dirty"]).endswith(b"-dirty\\n")
        assert check_output("git status --porcelain", shell=True) == b" M out/best.pt\\n"
        os.system("git diff > changes.patch")
        assert "+better weights" in Path("changes.patch").read_text()
        os.system("git commit -am results")
        fails(Unguarded, os.system, "git checkout out")
        """,
    )


def test_forked_processes_share_the_overlay(folder):
    outcome = dry(
        folder,
        """
        import multiprocessing
        def work(number):
            os.makedirs("out/shards", exist_ok=True)
            Path(f"out/shards/{number}").write_text(Path("config.txt").read_text())
            with open("out/logs/train.log", "a") as log:
                log.write("done\\n")
        fork = multiprocessing.get_context("fork")
        with fork.Pool(3) as pool, fork.Manager() as manager:
            Path("config.txt").write_text("after the fork")
            pool.map(work, range(12), chunksize=1)
            assert manager.list([1])[0] == 1
        assert [path.read_text() for path in Path("out/shards").iterdir()] == ["after the fork"] * 12
        assert Path("out/logs/train.log").read_text().count("done") == 12
        from multiprocessing.shared_memory import SharedMemory
        SharedMemory(create=True, size=8).unlink()
        """,
        landlock=True,
    )
    assert (outcome.stops, outcome.blocked) == ([], [])


def test_a_stopped_worker_stops_the_process_that_waits_for_it(folder):
    script = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            fails(Unguarded, lambda: pool.map(os.system, ["tar xf data.tar"]))
    """
    assert dry(folder, script).stops == ["running `tar xf data.tar`"]


def test_signals_reach_no_other_process(folder):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        outcome = dry(folder, f"os.kill({other.pid}, 0); fails(Unguarded, os.kill, {other.pid}, 15)")
        other.communicate(b"\n")
    assert (other.returncode, outcome.stops) == (0, [f"os.kill({other.pid}, 15)"])


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("nvidia-smi --query-gpu=memory.free --format=csv,noheader -i 0", True),
        ("nvidia-smi -q -d Memory | grep -A4 GPU | grep Free", True),
        ("nvidia-smi -pl 200", False),
        ("nvidia-smi -q -f report.txt", False),
        ("/usr/bin/g++-12 --version", True),
        ("g++ kernel.cpp", False),
        ("python version", False),
        ("./upload.sh --version", False),
        ("/sbin/ldconfig -p", True),
        ("ldconfig", False),
        ("git branch --show-current", True),
        ("git branch results", False),
        ("git config user.name", True),
        ("git config user.name A", False),
        ("git diff --output=changes.patch", False),
        ("sort -o config.txt", False),
        ("fc-list --help", True),
        ("tar --version", True),
        ("/home/me/project/test", False),
        ("python3.11 -mpip freeze --all", True),
        ("python -m pip list --outdated", False),
        ("conda env export --no-builds", True),
        ("conda env export -f env.yml", False),
        ("LC_ALL=C free -m | awk 'NR==2 {print $2, $3}' | sed 's/ /,/g'", True),
        ("""awk '{print > "copy"}' config.txt""", False),
        ("sed -n 2p config.txt", True),
        ("sed s/1/2/ config.txt -i", False),
        ("find data -name '*.png' | wc -l", True),
        ("find out -delete", False),
        ("ffmpeg -nostdin -i a.wav -f s16le -ar 16000 -", True),
        ("ffmpeg -i a.wav -y b.wav -", False),
    ],
)
def test_only_programs_that_look_are_allowed(line, allowed):
    (pipeline,) = shell.parse(line)
    assert all(programs.only_looks(command.words) for command in pipeline.expanded(".")) == allowed


@pytest.mark.parametrize(
    ("line", "dispensable"),
    [
        ("aws s3 sync out s3://bucket/run --quiet", True),
        ("aws s3 sync s3://bucket/data data", False),
        ("rsync -a --exclude data . out/code", True),
        ("rsync -a store:/data/set data", False),
        ("tar -C out -czf run.tgz logs", True),
        ("tar xzf cifar.tgz", False),
        ("curl -s -X POST URL", True),
        ("curl -o data.zip URL", False),
    ],
)
def test_what_brings_data_is_not_left_out(line, dispensable):
    assert programs.is_dispensable(line.split()) == dispensable


@pytest.mark.parametrize(
    "line", ["rm `ls`", "rm -rf $UNSET_NAME/", "ls &&", "export A=1; rm $A", "cp a{,.bak}", "ls >", "ls 'a"]
)
def test_lines_that_need_a_real_shell_are_not_guessed_at(line):
    assert shell.parse(line) is None

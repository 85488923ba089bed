import json
import os
import sys

import pytest
from plan.guard_walk import walk
from plan.guarded import dry, project


@pytest.fixture
def folder(tmp_path):
    return project(tmp_path / "project")


def test_random_operations_behave_as_on_a_real_copy(folder, tmp_path, monkeypatch):
    seeds = range(int(os.getenv("GUARD_SEEDS", "10")))
    script = f"""
        from guard_walk import walk
        for seed in {seeds}:
            print(json.dumps(walk(seed)))
            guard.reset()
    """
    for seed, line in zip(seeds, dry(folder, script).stdout.splitlines(), strict=True):
        monkeypatch.chdir(project(tmp_path / str(seed)))
        for in_overlay, on_disk in zip(json.loads(line), walk(seed), strict=True):
            assert in_overlay == on_disk, f"seed {seed}"


def test_the_output_folder_is_deleted_and_made_again(folder):
    outcome = dry(
        folder,
        """
        import glob, shutil
        shutil.rmtree("out")
        assert not os.path.exists("results") and os.path.islink("results")
        os.makedirs("out/run1")
        os.chdir("out/run1")
        assert os.getcwd().endswith("project/out/run1")
        with open("last.pt", "w") as file:
            assert file.name == "last.pt"
        assert Path("../../config.txt").read_text() == "lr=1"
        os.chdir("../..")
        assert glob.glob("out/**/*.*", recursive=True) == ["out/run1/last.pt"]
        last = Path("out/run1/last.pt")
        assert list(Path("out").rglob("*.*")) == list(Path().glob(str(last))) == [last]
        assert os.listdir(b"results") == [b"run1"]
        assert fails(FileNotFoundError, open, "out/best.pt").filename == "out/best.pt"
        """,
    )
    assert outcome.diverted == ["out", "out/run1/last.pt"]


def test_links_lead_into_the_overlay(folder):
    outcome = dry(
        folder,
        """
        import tempfile
        Path("latest").write_text("made up")
        assert Path("out/best.pt").read_text() == Path("results/best.pt").read_text() == "made up"
        elsewhere = Path(tempfile.mkdtemp())
        (elsewhere / "soft").symlink_to(Path("config.txt").absolute())
        (elsewhere / "soft").write_text("lr=2")
        os.link("out/logs/train.log", elsewhere / "hard")
        (elsewhere / "hard").write_text("epoch 0")
        assert Path("config.txt").read_text() == "lr=2"
        assert Path("out/logs/train.log").read_text() == "epoch 0"
        """,
    )
    assert outcome.diverted == ["config.txt", "out/best.pt", "out/logs/train.log"]


def test_descriptors_do_not_reach_the_users_files(folder):
    dry(
        folder,
        """
        import io
        file, out = os.open("config.txt", os.O_RDONLY), os.open("out", os.O_RDONLY)
        os.fchmod(file, 0o600)
        os.utime(file, (5, 5))
        assert (os.stat("config.txt").st_mode & 0o777, os.stat("config.txt").st_mtime) == (0o600, 5)
        os.close(os.open("new", os.O_WRONLY | os.O_CREAT, dir_fd=out))
        os.rename("best.pt", "old.pt", src_dir_fd=out, dst_dir_fd=out)
        os.chmod("out", 0o700)
        assert sorted(os.listdir(out)) == ["logs", "new", "old.pt"]
        io.FileIO("out/old.pt", "w").write(b"made up")
        class Log(io.FileIO):
            def __init__(self):
                super().__init__("out/logs/train.log", "a")
        Log().write(b"made up")
        assert isinstance(open("out/old.pt", "rb").raw, io.FileIO)
        """,
    )


def test_large_files_are_not_copied(folder):
    with (folder / "data.bin").open("wb") as file:
        file.truncate(3 << 30)
    outcome = dry(
        folder,
        """
        os.rename("data.bin", "out/data.bin")
        os.link("out/data.bin", "again.bin")
        Path("out/data.bin").touch()
        assert os.path.getsize("again.bin") == 3 << 30
        fails(Unguarded, open, "out/data.bin", "r+b")
        Path("out/data.bin").write_text("new")
        assert sum(path.stat().st_size for path in scratch.rglob("*")) < 1 << 20
        """,
    )
    assert "data.bin to change it (3.0 GB, too large to copy)" in outcome.stops[0]


def test_temporary_files_work_and_are_not_reported(folder):
    outcome = dry(
        folder,
        """
        import shutil, tempfile
        assert Path(tempfile.gettempdir()).is_relative_to(scratch.resolve())
        for place in (None, "out", "/dev/shm" if sys.platform == "linux" else None):
            with tempfile.NamedTemporaryFile(dir=place) as named, tempfile.TemporaryFile(dir=place) as bare:
                bare.write(b"x")
                assert os.path.exists(named.name)
            with tempfile.TemporaryDirectory(dir=place) as temporary:
                shutil.copytree("out/logs", Path(temporary, "logs"))
        descriptor, name = tempfile.mkstemp()
        os.write(descriptor, b"made up")
        shutil.move(name, "out/best.pt")
        assert Path("latest").read_text() == "made up"
        Path(os.devnull).write_text("nothing")
        Path("/dev/stdout").write_text("something")
        assert sys.platform != "linux" or "Pid" in Path("/proc/self/status").read_text()
        """,
        before="import tempfile; tempfile.gettempdir()",
        landlock=True,
    )
    assert (outcome.diverted, outcome.stdout, outcome.stops) == (["out/best.pt"], "something", [])


def test_logs_archives_and_new_modules(folder):
    (folder / "model.py").write_text("SIZE = 1")
    dry(
        folder,
        """
        import bz2, logging.handlers, shutil, tarfile
        import model
        logging.root.addHandler(logging.handlers.RotatingFileHandler("out/logs/train.log", "a", 12, 2))
        logging.error("epoch 2")
        assert Path("out/logs/train.log.1").read_text() == "epoch 1\\n"
        shutil.unpack_archive(shutil.make_archive("backup", "gztar", "out"), "restored")
        assert Path("restored/logs/train.log").read_text() == "epoch 2\\n"
        bz2.open("config.txt", "w").close()
        Path("generated").mkdir()
        Path("generated/net.py").write_text("WIDTH = 2")
        Path("settings.py").write_text("DEPTH = 3")
        import generated.net, settings
        assert (model.SIZE, generated.net.WIDTH, settings.DEPTH) == (1, 2, 3)
        """,
        before="import bz2, tarfile",
    )


def test_the_guard_holds_in_threads_and_at_exit(folder):
    outcome = dry(
        folder,
        """
        from concurrent.futures import ThreadPoolExecutor
        def log(number):
            os.makedirs("out/threads", exist_ok=True)
            with open("out/logs/train.log", "a") as file:
                file.write(f"{number}\\n")
        list(ThreadPoolExecutor(8).map(log, range(64)))
        assert len(Path("out/logs/train.log").read_text().splitlines()) == 65

        class Saver:
            def __del__(self, open=open):
                open("out/best.pt", "w").close()
        saver = Saver()
        atexit.register(os.remove, "config.txt")
        """,
    )
    assert "config.txt" in outcome.diverted


def test_reset_forgets_all_but_downloaded_models(folder):
    outcome = dry(
        folder,
        """
        os.makedirs("cache/hub/model")
        Path("cache/hub/model/weights").write_text("downloaded")
        Path("cache/last.pt").write_text("made up")
        os.remove("config.txt")
        os.makedirs("runs/1")
        os.chdir("runs/1")
        for _ in range(2):
            guard.reset()
            assert os.path.exists("config.txt") and not os.path.exists("runs")
            assert os.listdir("cache") == ["hub"]
            assert Path("cache/hub/model/weights").read_text() == "downloaded"
        """,
        HF_HUB_CACHE=str(folder / "cache" / "hub"),
    )
    assert outcome.diverted == []


def test_a_librarys_cache_is_not_named_among_the_changes(folder):
    script = 'os.makedirs("home/cache/fonts"); Path("home/cache/fonts/list").touch(); os.remove("latest")'
    assert dry(folder, script, XDG_CACHE_HOME=str(folder / "home" / "cache")).diverted == ["latest"]


def test_functions_taken_before_the_guard_are_stopped(folder):
    outcome = dry(
        folder,
        """
        import tempfile
        link = Path(tempfile.mkdtemp(), "link")
        link.symlink_to(Path("config.txt").absolute())
        out = os.open("out", os.O_RDONLY)
        fails(Unguarded, kept["open"], "config.txt", "w")
        fails(Unguarded, kept["open"], link, "a")
        fails(Unguarded, kept["FileIO"], "config.txt", "r+")
        fails(Unguarded, kept["remove"], "best.pt", dir_fd=out)
        fails(Unguarded, kept["rename"], "config.txt", link)
        fails(Unguarded, kept["chmod"], out, 0o700)
        fails(Unguarded, kept["mkdir"], "new")
        fails(Unguarded, kept["connect"], "new.db")
        kept["remove"](link)
        assert kept["open"]("config.txt").read() == "lr=1"
        """,
        before="""
        import io, sqlite3
        functions = open, io.FileIO, os.remove, os.rename, os.chmod, os.mkdir, sqlite3.connect
        kept = {function.__name__: function for function in functions}
        """,
    )
    assert outcome.stops[0] == "open('config.txt')"
    assert len(outcome.stops) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock")
def test_the_system_refuses_native_code_that_we_do_not_know(folder):
    script = """
        import ctypes
        if guard.confined:
            assert not ctypes.CDLL(None).fopen(b"out/best.pt", b"w")
            assert ctypes.CDLL(None).unlink(b"config.txt") == -1
        print(guard.confined)
    """
    if dry(folder, script, landlock=True).stdout.strip() == "False":
        pytest.skip("this kernel has no Landlock")

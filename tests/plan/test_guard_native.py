import sqlite3
from contextlib import closing
from importlib.util import find_spec

import h5py
import numpy as np
import pytest
from plan.guarded import dry, project


@pytest.fixture
def folder(tmp_path):
    return project(tmp_path / "project")


def test_torch_and_safetensors(folder):
    outcome = dry(
        folder,
        """
        import torch, safetensors.torch as safe
        import torch.distributed.checkpoint as dcp
        state, layer = {"w": torch.ones(3)}, torch.nn.Linear(1, 1)
        for name in ("out/best.pt", Path("权重.pt")):
            torch.save(state, name)
            assert torch.load(name)["w"].sum() == torch.load(name, mmap=True)["w"].sum() == 3
        fails(RuntimeError, torch.save, state, "missing/last.pt")
        torch.jit.save(torch.jit.trace(layer, torch.ones(1)), "latest")
        assert torch.jit.load("out/best.pt").bias == layer.bias
        safe.save_file(state, "out/best.pt")
        assert safe.load_file("latest")["w"].sum() == 3
        dcp.save(state, checkpoint_id="out/logs")
        dcp.load(loaded := {"w": torch.zeros(3)}, checkpoint_id="out/logs")
        assert loaded["w"].sum() == 3
        torch.from_file("config.txt", shared=True, size=4, dtype=torch.uint8).fill_(65)
        assert Path("config.txt").read_text() == "AAAA"
        assert sum(torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork")) == 6
        """,
    )
    assert outcome.stops == outcome.blocked == []


def test_numpy_hdf5_and_sqlite(folder):
    np.save(folder / "data.npy", np.zeros(4))
    with (folder / "tokens.bin").open("wb") as file:
        file.truncate(3 << 30)
    with h5py.File(folder / "data.h5", "w") as file:
        file["old"] = 1
    with closing(sqlite3.connect(folder / "labels.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t(label)")
    with closing(sqlite3.connect(folder / "study.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t(loss); insert into t values (1)")
        dry(
            folder,
            """
            import h5py, numpy as np, sqlite3
            np.load("data.npy", mmap_mode="r+")[:] = 1
            assert np.load("data.npy").sum() == 4
            np.ones(2).tofile("out/best.pt")
            np.memmap("new.bin", mode="w+", shape=3)[:] = 2
            assert (np.fromfile("latest").sum(), np.fromfile("new.bin", "u1").sum()) == (2, 6)
            np.savetxt("config.txt", [5])
            assert np.loadtxt("config.txt") == 5
            np.memmap("tokens.bin")[0] = 1

            for name, mode, keys in (("data.h5", "a", 2), ("data.h5", "w", 1), ("new.h5", "x", 1)):
                with h5py.File(name, mode) as file:
                    file["new"] = 2
                with h5py.File(Path(name)) as file:
                    assert len(file) == keys
            fails(FileExistsError, h5py.File, "new.h5", "x")
            fails(FileNotFoundError, h5py.File, "missing.h5", "r+")

            with sqlite3.connect("study.db") as database:
                database.execute("insert into t values (2)")
            reader = sqlite3.connect("file:study.db?mode=ro", uri=True)
            assert reader.execute("select sum(loss) from t").fetchone() == (3,)
            sqlite3.connect("new.db").execute("create table t(loss)")
            sqlite3.connect(":memory:")
            sqlite3.connect("file:labels.db?mode=ro", uri=True).execute("select * from t")
            assert not any(name.endswith("labels.db") for name in guard.diverted())
            """,
        )


LIBRARIES = {
    "tokenizers": """
        from tokenizers import Tokenizer, models
        Tokenizer(models.BPE()).save("config.txt")
        Path("corpus.txt").write_text("abab")
        tokenizer = Tokenizer.from_file("config.txt")
        tokenizer.train(["corpus.txt"])
        assert tokenizer.model.save("out") == ["out/vocab.json", "out/merges.txt"]
        vocabulary, merges = models.BPE.read_file("out/vocab.json", "out/merges.txt")
        assert "ab" in vocabulary and merges
        assert models.BPE.from_file("out/vocab.json", "out/merges.txt").token_to_id("ab")
        from tokenizers import ByteLevelBPETokenizer
        assert ByteLevelBPETokenizer("out/vocab.json", "out/merges.txt").token_to_id("ab")
    """,
    "pyarrow": """
        import pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq
        table = pa.table({"loss": [1], "epoch": [2]})
        pq.write_table(table, "out/best.pt")
        assert pq.read_table("latest") == table
        pa.feather.write_feather(table, "config.txt")
        assert pa.feather.read_table("config.txt") == table
        pa.csv.write_csv(table, "out/logs/train.log")
        assert pa.csv.read_csv("out/logs/train.log") == table
        with pa.OSFile("config.txt", "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
            assert isinstance(sink, pa.OSFile)
            writer.write_table(table)
        assert pa.ipc.open_stream(pa.memory_map("config.txt")).read_all() == table
        pq.write_to_dataset(table, "out", partition_cols=["epoch"])
        assert sorted(os.listdir("out")) == ["best.pt", "epoch=2", "logs"]
    """,
    "pandas": """
        import pandas as pd
        frame = pd.DataFrame({"loss": [1]})
        frame.to_csv("config.txt", index=False)
        frame.to_parquet("out/best.pt")
        assert pd.read_csv("config.txt").equals(frame) and pd.read_parquet("latest").equals(frame)
    """,
    "cv2": """
        import cv2, numpy as np
        image = np.zeros((16, 16, 3), "u1")
        assert cv2.imwrite("out/a.png", image) and not cv2.imwrite("missing/a.png", image)
        assert cv2.imread("out/a.png").shape == image.shape
        video = cv2.VideoWriter("out/a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 1, (16, 16))
        video.write(image)
        video.release()
        assert cv2.VideoCapture("out/a.avi").read()[0]
        cv2.VideoWriter().open("out/b.avi", cv2.VideoWriter_fourcc(*"MJPG"), 1, (16, 16))
    """,
    "joblib": """
        import joblib
        joblib.Parallel(2)(joblib.delayed(joblib.dump)(1, name) for name in ("latest", "config.txt"))
        assert joblib.load("out/best.pt") == 1
    """,
    "cpuinfo": """
        import cpuinfo
        Path("config.txt").write_text(cpuinfo.get_cpu_info()["arch"])
    """,
    "PIL": """
        from PIL import Image
        Image.new("L", (2, 2)).save("out/a.tiff", compression="tiff_lzw")
        assert Image.open("out/a.tiff").size == (2, 2)
    """,
    "lmdb": """
        import lmdb
        for path in ("out", "new"):
            with lmdb.open(path) as database, database.begin(write=True) as change:
                change.put(b"loss", b"1")
            assert lmdb.open(path, readonly=True).begin().get(b"loss") == b"1"
    """,
    "tensorboard": """
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
        EventFileWriter("out/logs").close()
        assert len(os.listdir("out/logs")) == 2
    """,
    "onnx": """
        import onnx
        onnx.save(onnx.ModelProto(ir_version=7), "out/best.pt")
        assert onnx.load("latest").ir_version == 7
    """,
    "torchvision": """
        import torch, torchvision
        torchvision.io.write_png(torch.zeros(1, 2, 2, dtype=torch.uint8), "out/best.pt")
        assert torchvision.io.read_image("latest").shape == (1, 2, 2)
    """,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_reads_back_what_it_wrote(folder, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    outcome = dry(folder, LIBRARIES[library])
    assert outcome.diverted
    assert outcome.stops == []

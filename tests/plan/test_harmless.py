"""Scripts that do all that real ones do to their folder and the network, through the real command."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from plan.guarded import project, recording_server, snapshot

BY_HAND = """
    import csv, logging, multiprocessing, os, shutil, sqlite3, subprocess, sys, tempfile, urllib.request
    from pathlib import Path
    import h5py, numpy as np, safetensors.torch, torch

    def post(text):
        urllib.request.urlopen(sys.argv[1], text.encode()).read()

    class Cached(torch.utils.data.Dataset):
        def __len__(self):
            return 4096

        def __getitem__(self, index):
            file = Path("cache", f"{index}.npy")
            if not file.exists():
                np.save(file, np.ones(8, "f4"))
            return np.load(file)

    shutil.copytree("out", "backup")
    shutil.rmtree("out")
    assert os.system("mkdir -p out/logs cache && cp *.py out && uname -a > out/machine.txt") == 0
    logging.basicConfig(filename="out/logs/train.log", level="INFO")
    question = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    assert int(subprocess.check_output(question).split()[0]) > 1000
    post("started")
    if sys.platform == "linux":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(Path("cache/vocabulary").write_text, ["a b"])
        assert Path("cache/vocabulary").read_text() == "a b"

    model = torch.nn.Linear(8, 8).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    database = sqlite3.connect("results.db")
    database.execute("create table losses(loss)")
    for batch in torch.utils.data.DataLoader(Cached(), batch_size=4, num_workers=2):
        loss = model(batch.cuda()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        logging.info("loss %f", loss.item())
        post(f"loss={loss.item()}")
        with database, open("config.txt", "a") as table:
            database.execute("insert into losses values (?)", [loss.item()])
            csv.writer(table).writerow([loss.item()])

        torch.save(model.state_dict(), "latest")
        model.load_state_dict(torch.load("out/best.pt"))
        with tempfile.TemporaryDirectory() as staging:
            safetensors.torch.save_file(model.state_dict(), f"{staging}/weights")
            shutil.move(f"{staging}/weights", "backup/best.pt")
        model.load_state_dict(safetensors.torch.load_file("backup/best.pt", device="cuda"))
        with h5py.File("features.h5", "w") as file:
            file["weight"] = model.weight.detach().cpu().numpy()
        np.memmap("scores.bin", "f4", "w+", shape=1)[:] = loss.item()
        subprocess.run([sys.executable, "-c", "open('config.txt', 'w')"], check=True)
"""

TRAINER = """
    from pathlib import Path
    import torch, transformers

    Path("out/blob").write_text("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\nword")
    Path("out/vocab.txt").symlink_to("blob")  # as a download lies in the Hub's cache
    tokenizer = transformers.BertTokenizer.from_pretrained("out")
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16, n_positions=8)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained("out")
    model = transformers.GPT2LMHeadModel.from_pretrained("out")
    rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 256
    settings = transformers.TrainingArguments(
        "out", save_steps=1, save_total_limit=1, logging_steps=1, push_to_hub=True, hub_model_id="me/model"
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    assert len(list(Path("out").glob("checkpoint-*/model.safetensors"))) == 1
    trainer.save_model()
"""

LIGHTNING = """
    import lightning, torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch, _):
            self.log("loss", loss := self.layer(batch).mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    saver = ModelCheckpoint("out", "best", every_n_train_steps=1, enable_version_counter=False)
    saver.FILE_EXTENSION = ".pt"
    trainer = lightning.Trainer(max_epochs=1, callbacks=saver, logger=CSVLogger("out"), log_every_n_steps=1)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(256, 8), batch_size=4))
    Model.load_from_checkpoint("out/best.pt")
"""


def plan(folder, script):
    (folder / "train.py").write_text(textwrap.dedent(script))
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    was = snapshot(folder)
    with recording_server() as server:
        process = subprocess.run(
            [sys.executable, "-m", "trainmend", "plan", "--gpu", "t4", "train.py", server.url],
            cwd=folder,
            env={**inherited, "HF_ENDPOINT": server.url, "HF_HOME": str(folder / "hub"), "LC_ALL": "C.UTF-8"},
            capture_output=True,
            text=True,
            check=False,
        )
    assert snapshot(folder) == was
    assert server.heard == []
    return process.returncode, " ".join((process.stdout + process.stderr).split())


@pytest.mark.parametrize("script", [BY_HAND, TRAINER, LIGHTNING], ids=["by hand", "Trainer", "Lightning"])
def test_a_script_is_planned_and_leaves_no_trace(tmp_path, script):
    status, said = plan(project(tmp_path / "project"), script)
    assert status == 0, said
    assert "the script reached its end" in said or "that was enough" in said, said
    assert "Your files are unchanged" in said


def test_a_program_that_would_unpack_data_stops_the_run(tmp_path):
    folder = project(tmp_path / "project")
    shutil.make_archive(folder / "data", "tar", folder / "out")
    status, said = plan(folder, "import os\nos.system('tar xf data.tar')")
    assert status != 0
    assert "train.py:2" in said
    assert "cannot be kept harmless: running `tar xf data.tar`" in said

"""What only PyTorch's loaders do, and the libraries that wrap them."""

import os
import signal
import time
import warnings

import numpy as np
import torch
from lookout.loading_kit import Numbers, Stream, counted, failure_of, held, loader, post
from lookout.loading_runner import run_checks
from torch.utils.data import DataLoader, Subset

from trainmend.observed import Samples


class Telling(Numbers):
    def __getitem__(self, index):
        assert post.vitals.is_worker
        assert index in post.vitals.fetching
        return super().__getitem__(index)


def check_spawned_workers():
    post.skip_bad_batches = 1
    error, samples = failure_of(
        loader(Telling(12, bad={2, 9}), num_workers=1, multiprocessing_context="spawn"), counted
    )
    assert "cannot read 9" in str(error)
    assert samples == Samples((8, 9, 10, 11), 2, 9)
    assert [(skipped.samples.failed, skipped.action) for skipped in post.skipped] == [(2, "mended")]


class LateFirst(Numbers):
    def __init__(self):
        super().__init__(16, bad={6})
        self.freed = torch.multiprocessing.Event()

    def __getitem__(self, index):
        if index == 0:
            self.freed.wait()
        return super().__getitem__(index)


def check_batches_out_of_order():
    post.skip_bad_batches = 1
    dataset, firsts = LateFirst(), []
    for batch in loader(dataset, num_workers=2, in_order=False):
        dataset.freed.set()
        assert post.samples().indices == held(batch)
        firsts.append(held(batch)[0])
    assert firsts == [12, 0, 8]
    assert post.skipped[0].samples.indices == (4, 5, 6, 7)


class InBulk(Numbers):
    def __getitems__(self, indices):
        assert type(indices) is list
        return [self[index] for index in indices]


class Renumbering(InBulk):
    def __getitem__(self, index):
        index = index + 1
        return super().__getitem__(index)


def check_data_sets_that_load_whole_batches():
    backwards = range(7, -1, -1)
    for dataset, failed in (
        (InBulk(8, bad={2}), 2),
        (Subset(Numbers(8, bad={5}), backwards), 2),
        (Subset(InBulk(8, bad={5}), backwards), 2),
        (Subset(Subset(Numbers(8, bad={2}), backwards), backwards), 2),
        (Renumbering(8, bad={2}), None),
    ):
        assert failure_of(loader(dataset))[1] == Samples((0, 1, 2, 3), 0, failed)


class Sliced(Numbers):
    def __getitem__(self, indices):
        return np.concatenate([Numbers.__getitem__(self, index) for index in indices])


def check_a_sampler_that_gives_whole_batches():
    post.skip_bad_batches = 1
    orders = [torch.tensor([3, 1]), torch.tensor([2]), torch.tensor([0, 4])]
    batches = DataLoader(Sliced(5, bad={2}), sampler=orders, batch_size=None)
    assert counted(batches) == [(3, 1), (3,), (0, 4)]
    assert post.samples() == Samples((0, 4), 2)


def check_a_job_that_catches_the_error_goes_on():
    for workers in (0, 1):
        batches = iter(loader(Numbers(8, bad={1}), num_workers=workers))
        assert failure_of(batches)[1].failed == 1
        assert (held(next(batches)), post.samples()) == ((4, 5, 6, 7), Samples((4, 5, 6, 7), 1))


class Ending(Numbers):
    def __getitem__(self, index):
        if index == 5:
            self.error()
        return super().__getitem__(index)


def refuse_to_start(_):
    raise OSError("cannot start")


def check_a_workers_own_troubles_are_no_bad_batch():
    post.skip_bad_batches = 5
    # In the first batch: an earlier one that is still on its way would break with the worker.
    error, samples = failure_of(loader(Ending(6, error=lambda: os._exit(1)), 6, num_workers=1))
    assert "exited unexpectedly" in str(error)
    error, samples = failure_of(loader(Ending(6, error=lambda: time.sleep(3)), 6, num_workers=1, timeout=0.1))
    assert "timed out" in str(error)
    assert samples == Samples((0, 1, 2, 3, 4, 5), 0)
    assert "cannot start" in str(
        failure_of(loader(Numbers(8), num_workers=1, worker_init_fn=refuse_to_start))[0]
    )
    assert not post.skipped


def check_a_signal_is_no_bad_batch():
    def preempted(*_):
        raise RuntimeError("preempted")

    post.skip_bad_batches = 5
    signal.signal(signal.SIGUSR1, preempted)
    error, _ = failure_of(loader(Ending(8, error=lambda: signal.raise_signal(signal.SIGUSR1))))
    assert (str(error), post.skipped) == ("preempted", [])


def check_a_loaders_warnings_are_still_its_own():
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        iter(loader(Numbers(4), pin_memory=not torch.cuda.is_available(), pin_memory_device="cuda"))
    assert warned or torch.cuda.is_available() or torch.__version__ < "2.9"
    assert not [warning for warning in warned if "trainmend" in warning.filename]


def check_the_compiler_sees_nothing_of_ours():
    from torch._dynamo.utils import counters, orig_code_map

    def epoch(batches):
        total = 0
        for batch in batches:
            total = total + batch.sum() / len(batches)
        return total

    post.skip_bad_batches = 2
    assert torch.compile(epoch, backend="eager")(loader(Numbers(12, bad={0}))) == 20
    with warnings.catch_warnings(record=True) as warned:
        first = torch.compile(lambda batches: next(batches).sum(), backend="eager")
        assert first(iter(loader(Numbers(4, bad={0})))) == 7
    assert not [warning for warning in warned if "Dynamo" in str(warning.message)]
    assert "trainmend" not in str(dict(counters))
    assert not [code for code in orig_code_map.values.values() if "trainmend" in code.co_filename]


def check_accelerate():
    from accelerate import Accelerator

    for dataset, workers in ((Numbers(10), 0), (Numbers(10), 1), (Numbers(3), 0), (Stream(Numbers(10)), 0)):
        batches = Accelerator(cpu=True).prepare(loader(dataset, num_workers=workers))
        for position, batch in enumerate(batches):
            assert post.samples() == Samples(() if isinstance(dataset, Stream) else held(batch), position)
    batches = Accelerator(cpu=True).prepare(loader(Numbers(12, bad={9})))
    assert failure_of(batches)[1] == Samples((8, 9, 10, 11), 2, 9)
    post.skip_bad_batches = 1
    assert [(held(batch), post.samples().indices) for batch in batches][2] == ((8, 8, 10, 11),) * 2


def check_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen, self.validated = torch.nn.Linear(1, 1), [], 0

        def training_step(self, batch, position):
            self.seen.append((Samples(held(batch), position), post.samples()))
            return self.layer(batch).sum()

        def validation_step(self, batch):
            assert post.samples().indices == held(batch)
            self.validated += 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit(dataset):
        model, quiet = Model(), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, num_sanity_val_steps=0, **quiet)
        trainer.fit(model, loader(dataset), loader(Numbers(8)))
        assert model.validated == 2  # it validates once it has counted the epoch out
        return model.seen

    post.skip_bad_batches = 1
    used, reported = zip(*fit(Numbers(12, bad={5})), strict=True)
    assert (used, post.vitals.epoch_length) == (reported, 3)
    assert [reported for _, reported in fit(Stream(Numbers(16)))] == [Samples((), at) for at in range(4)]
    assert post.vitals.epoch_length == 4


def check_transformers_trainer_with_accumulation():
    from transformers import Trainer, TrainingArguments

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append((held(x), post.samples().indices))
            return {"loss": super().forward(x).sum()}

    def collate(samples):
        return {"x": torch.tensor(np.stack(samples))}

    post.skip_bad_batches = 2
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "num_train_epochs": 2}
    arguments = TrainingArguments("out", use_cpu=True, save_strategy="no", report_to=[], **options)
    Trainer(Model(1, 1), arguments, collate, Numbers(14, bad={6})).train()
    assert len(seen) == 14
    assert all(used == reported for used, reported in seen), seen
    assert (len(post.skipped), post.vitals.epoch_length) == (2, 7)


if __name__ == "__main__":
    run_checks(globals(), post)

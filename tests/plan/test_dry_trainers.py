"""Trainers, pretrained weights and ranks, in a dry run."""

import pytest
import torch
import transformers
from plan.recordings import plan_for

from trainmend.cards import card_named
from trainmend.forecast.peak import peak_of
from trainmend.memory.allocator import replay
from trainmend.sizes import MIB


def test_trainer_with_lora_on_pretrained_weights_evaluates_early(dry, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 4096}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    model.to(torch.bfloat16).save_pretrained(tmp_path / "base")
    recording = dry(f"""
        import peft, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained({str(tmp_path / "base")!r}, device_map=0)
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, task_type="CAUSAL_LM"))
        data = [dict(input_ids=torch.arange(64), labels=torch.arange(64))] * 50_000
        options = transformers.TrainingArguments(
            {str(tmp_path / "out")!r}, per_device_train_batch_size=6, bf16=True, eval_strategy="steps",
            eval_steps=5000, dataloader_num_workers=2,
        )
        transformers.Trainer(model, options, train_dataset=data, eval_dataset=data[:900]).train()
    """)
    shares = peak_of(recording, replay(recording)).breakdown
    assert shares["parameters"] == pytest.approx(2 * model.num_parameters(), rel=0.02)
    assert 0 < shares["optimizer"] < shares["parameters"] / 20
    assert recording.batch_size == 6
    assert recording.coverage.validation_passes
    assert not (tmp_path / "out").exists()


def test_lightning_validates_early_on_several_ranks(dry, tmp_path):
    script = f"""
        import lightning

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(64, 10)
            def training_step(self, x, _):
                loss = self.layer(x).sum()
                self.log("loss", loss, sync_dist=True)
                return loss
            validation_step = training_step
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        data = torch.zeros(90_000, 64)
        lightning.Trainer(
            devices=4, strategy="ddp", precision="16-mixed", max_epochs=50, val_check_interval=500,
            num_sanity_val_steps=0, default_root_dir={str(tmp_path / "out")!r},
        ).fit(Model(), DataLoader(data, 32), DataLoader(data, 64))
    """
    recording = dry(script, ranks=4)
    assert (recording.ranks, recording.batch_size, recording.mixed_precision) == (4, 32, True)
    assert recording.coverage.validation_passes
    assert not (tmp_path / "out").exists()


def test_ranks_exchange_statistics_objects_and_unused_parameters(dry):
    script = """
        import torch.distributed as dist
        dist.init_process_group("nccl")
        model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.SyncBatchNorm(32)).cuda()
        model = nn.parallel.DistributedDataParallel(model, [0], find_unused_parameters=True)
        train(model, lambda: model(R(8, 3, 16, 16)).mean())
        gathered = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, "mine")
        assert gathered == ["mine"] * 4
    """
    recording, card = dry(script, ranks=4), card_named("t4")
    assert recording.coverage.steps == 4
    assert plan_for(recording, card).context > card.context + 500 * MIB


def test_a_bucket_that_may_linger_makes_a_close_call(dry):
    script = """
        torch.distributed.init_process_group("nccl")
        model = nn.Sequential(*[nn.Linear(4096, 4096, bias=False) for _ in range(16)]).cuda()
        model = nn.parallel.DistributedDataParallel(model)
        train(model, lambda: model(R(8, 4096)).sum())
    """
    recording, card = dry(script, ranks=2), card_named("h200")
    needed = plan_for(recording, card).needed
    tight = plan_for(recording, card._replace(capacity=needed + 700 * MIB))
    assert (tight.fits, tight.verdict) == (True, "close")
    assert any("DDP may hold 1" in note for note in tight.notes)
    assert plan_for(recording, card._replace(capacity=needed + 2000 * MIB)).verdict == "fits"

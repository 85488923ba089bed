"""What would make a job fit."""

from dataclasses import replace

import pytest
from plan.recordings import Recorder, card_of, plan_for, training

from trainmend.cards import card_named
from trainmend.forecast.fitting import judge
from trainmend.memory.recording import Coverage, Variant


def remedies(*arguments, **options):
    return {remedy.name: remedy for remedy in plan_for(*arguments, **options).remedies}


def test_each_remedy_has_its_own_peak_and_effect():
    card, mixed = card_of(3.5), training(batch=16, mixed_precision=True)
    found = remedies(training(), card, {Variant(mixed_precision=True): mixed}.pop)
    assert [(name, remedy.changes_results) for name, remedy in found.items()] == [
        ("run", False),
        ("mixed-precision", True),
        ("smaller-batch", True),
    ]
    assert all(remedy.fits and remedy.needed <= card.capacity for remedy in found.values())
    assert found["mixed-precision"].needed == judge(mixed, card).needed
    assert "slower" in found["run"].text


@pytest.mark.parametrize(
    ("card", "command", "ranks", "code"),
    [
        (card_named("t4"), ["my train.py", "--lr", "1"], 1, "trainmend run 'my train.py' --lr 1"),
        (card_of(12, name=""), ["-m", "app"], 1, "trainmend run --memory 12GB -m app"),
        (card_named("t4"), ["train.py"], 8, "trainmend run -- torchrun --nproc-per-node=8 train.py"),
        (card_named("t4"), None, 1, "trainmend.fit(model)"),
        (card_of(12), None, 1, 'trainmend.fit(model, memory="12GB")'),
    ],
)
def test_the_line_for_run_is_ready_to_paste(card, command, ranks, code):
    assert remedies(training(batch=256, ranks=ranks), card, command=command)["run"].code == code


def test_state_that_must_leave_the_card_needs_offload():
    job = training(weight=200 << 20, batch=2)
    assert "--offload" in remedies(job, card_of(10))["run"].code


def test_run_is_not_advised_for_a_sharded_job():
    assert "run" not in remedies(training(sharded=True), card_of(3))


@pytest.mark.parametrize(("mixed", "capability"), [(True, (8, 0)), (False, (3, 7))])
def test_mixed_precision_is_tried_only_where_it_is_a_change_to_make(mixed, capability):
    plan_for(training(mixed_precision=mixed), card_of(3, capability=capability), rerun=pytest.fail)


def test_an_older_card_is_told_to_scale_its_loss():
    found = remedies(training(), card_of(3.5, capability=(7, 0)), lambda variant: training(batch=8))
    assert "torch.float16" in found["mixed-precision"].code
    assert "GradScaler" in found["mixed-precision"].text


def test_a_variant_that_failed_early_is_no_remedy():
    broken = training(steps=0, coverage=Coverage(ending="failed"))
    assert "mixed-precision" not in remedies(training(), card_of(3), lambda variant: broken)


def test_remedies_that_fall_short_are_said_to():
    job = training(head=4 << 30)
    plan = plan_for(job, card_of(6), lambda variant: job)
    assert {remedy.name: remedy.fits for remedy in plan.remedies} == dict.fromkeys(
        ("run", "mixed-precision", "smaller-batch"), False
    )
    assert "Not enough alone" in str(plan)
    assert "FSDP" in str(plan)


def test_a_smaller_batch_goes_through_the_scripts_own_option():
    def rerun(variant):
        return training(batch=variant.batch_size) if variant.batch_size else None

    found = remedies(training(batch=256), card_of(8), rerun, batch_arg="--bs")["smaller-batch"]
    option, batch = found.code.split()
    assert option == "--bs"
    assert found.needed == judge(training(batch=int(batch)), card_of(8)).needed <= 8 << 30


def test_fragmentation_alone_gets_expandable_segments():
    job = Recorder(coverage=Coverage(steps=3))
    for _ in range(4):
        job.give(job.take(1 << 30))
        job.take(64 << 20)
        job.take(900 << 20, "activations")
    job.give(*range(2, 12, 3))
    job.take(2 << 30)
    found = remedies(job.recording, card_of(5.5))["expandable-segments"]
    assert (found.fits, found.code) == (True, "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
    already = replace(job.recording, allocator_settings="expandable_segments:True")
    assert "expandable-segments" not in remedies(already, card_of(2))

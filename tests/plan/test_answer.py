"""The verdict, and what takes the memory."""

import json
from dataclasses import replace

import pytest
from plan.recordings import Recorder, card_of, plan_for, training

from trainmend.cards import CARDS
from trainmend.forecast.fitting import judge
from trainmend.memory.allocator import replay
from trainmend.memory.recording import Coverage, Guess, Line, Variant
from trainmend.render.forecast import as_json
from trainmend.sizes import GIB, MIB

MASK = Guess("selection", "nonzero", Line("loss.py", 7), 50, 100)


def holding(*blocks):
    job = Recorder(coverage=Coverage(steps=3, ending="enough"))
    for size, fields in blocks:
        job.take(size, "activations", **fields)
    return job.recording


def test_a_job_that_fits_gets_no_advice_and_no_second_run():
    plan = plan_for(training(), card_of(8), rerun=pytest.fail)
    assert (plan.fits, plan.verdict, plan.remedies, plan.growth) == (True, "fits", (), 0)
    assert plan.summary.startswith("Fits on test-card: it needs ")
    assert plan.summary.endswith(" of 8 GiB.")
    assert f"The largest batch that fits is {plan.largest_batch}; yours is 32." in plan.notes


def test_the_breakdown_is_of_the_moment_of_the_peak():
    plan = plan_for(training(), card_of(8))
    assert plan.phase == "backward"
    assert plan.breakdown == {
        "parameters": 17 * 20 * MIB,
        "gradients": 20 * MIB,
        "optimizer": 34 * 20 * MIB,
        "activations": 17 * 128 * MIB,
        "other": 128 * MIB,
    }


@pytest.mark.parametrize("gib", [1, 3, 8])
def test_the_json_adds_up_whatever_is_rounded(gib):
    report = json.loads(
        json.dumps(as_json(plan_for(training(weight=20_000_004, sample=4_000_004), card_of(gib))))
    )
    assert (report["version"], report["fits"]) == (1, gib == 8)
    assert sum(report["breakdown"].values()) == report["peak_allocated"] <= report["peak_reserved"]
    assert report["breakdown"]["parameters"] == 17 * 20_000_004
    assert not any(name.startswith("_") for name in report)


def test_peaks_are_under_the_limit_if_it_fits_and_unlimited_if_not():
    job = Recorder(coverage=Coverage(steps=3))
    job.take(GIB, "parameters")
    job.give(job.take(4 * GIB, dtype="", fallbacks=(GIB,)))
    fitting, failing = plan_for(job.recording, card_of(3)), plan_for(job.recording, card_of(2))
    assert (fitting.fits, fitting.peak_reserved, fitting.breakdown["other"]) == (True, 2 * GIB, GIB)
    assert (failing.fits, failing.peak_reserved, failing.breakdown["other"]) == (False, 5 * GIB, 4 * GIB)
    assert "scratch that kernels can do without" in str(failing)


@pytest.mark.parametrize("spare", [4 * MIB, -4 * MIB])
def test_a_close_call_is_said_in_words(spare):
    job = training()
    plan = plan_for(job, card_of(8, capacity=judge(job, card_of(8)).needed + spare))
    assert plan.verdict == "close"
    assert "close call" in plan.summary
    assert plan.summary.startswith("Probably fits" if plan.fits else "Probably does not fit")
    assert any(remedy.fits for remedy in plan.remedies)


def test_when_batch_one_does_not_fit_that_comes_first_with_the_layer_to_blame():
    plan = plan_for(training(head=2 * GIB), card_of(6))
    assert plan.summary.startswith("Not even a batch of 1 fits on test-card")
    assert plan.largest_batch == 0
    assert plan.notes[0].startswith("Weights, gradients and optimizer state take")
    assert plan.notes[0].endswith("8 GiB of it in Net.head.")


def test_a_single_large_sample_is_not_blamed_on_the_weights():
    plan = plan_for(training(sample=GIB, batch=2), card_of(6))
    assert plan.notes[0].startswith("The activations of a single sample take 17 GiB")


def test_without_a_card_those_that_it_fits_are_listed():
    job = training(batch=128)
    plan = plan_for(job, None, rerun=pytest.fail)
    cards = [next(card for card in CARDS if card.name == name) for name in plan.cards]
    assert (plan.fits, plan.gpu, plan.remedies) == (True, plan.cards[0], ())
    assert cards == sorted(cards, key=lambda card: card.capacity)
    assert judge(job, cards[0]).fits
    assert {"t4", "h200"} <= set(plan.cards)
    assert "rtx-3080" not in plan.cards
    assert plan.peak_reserved == replay(job).peak_reserved


def test_without_a_card_a_huge_job_is_advised_for_the_largest():
    plan = plan_for(training(batch=4096), None)
    assert (plan.fits, plan.cards, plan.capacity) == (False, (), max(card.capacity for card in CARDS))
    assert plan.summary.startswith("Does not fit on any known card")
    assert plan.remedies


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [
        ({f"M.h.{n}.{part}": 5 for n in range(6) for part in ("attn", "mlp")}, {"M.h.*.attn", "M.h.*.mlp"}),
        ({"M.fc.0": 90, "M.fc.3": 6, "M.fc.6": 4}, {"M.fc.0", "M.fc.3", "M.fc.6"}),
        ({"M": 50, "M.a": 30, "M.b.c": 10, "M.b.d": 10, "": 40}, {"M", "M.a", "M.b"}),
        ({f"M.body.{name}": 10 for name in "abcdefghij"}, {"M.body"}),
    ],
)
def test_modules_are_rolled_up_to_where_the_memory_is(sizes, shown):
    plan = plan_for(
        holding(*((size * MIB, {"module": module}) for module, size in sizes.items())), card_of(8)
    )
    assert {share.module for share in plan.modules} == shown
    assert (
        sum(share.size for share in plan.modules) == sum(size for name, size in sizes.items() if name) * MIB
    )


def test_lines_come_with_their_source_and_equal_tensors_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("import torch\n    y = self.layers(x)\n")
    line = Line(str(tmp_path / "net.py"), 2)
    equal = [(64 * MIB, {"module": f"M.layers.{n}.up", "line": line, "shape": (4, 8)}) for n in range(3)]
    plan = plan_for(holding((100 * MIB, {}), *equal), card_of(8))
    assert "192 MiB  net.py:2  y = self.layers(x)" in str(plan)
    assert [(share.count, share.module) for share in plan.tensors] == [(1, None), (3, "M.layers.*.up")]
    assert plan.tensors[1].tensor == "float32[4, 8]"


@pytest.mark.parametrize(("worst_batch", "verdict"), [(40, "fits"), (256, "depends-on-data")])
def test_a_bound_is_given_apart(worst_batch, verdict):
    worst = training(batch=worst_batch)
    plan = plan_for(training(guesses=[MASK] * 3), card_of(8), rerun={Variant(worst_case=True): worst}.pop)
    assert (plan.fits, plan.verdict) == (True, verdict)
    assert ("depends on the data" in plan.summary) == (verdict != "fits")
    assert plan.peak_allocated == replay(training()).peak_allocated
    assert plan.needed_at_most == judge(worst, card_of(8)).needed
    assert len(plan.depends_on_data) == 2
    assert "loss.py:7" in plan.depends_on_data[0]


def test_selections_that_hardly_matter_take_one_sentence():
    plan = plan_for(training(guesses=[MASK]), card_of(8), rerun=lambda variant: training())
    (said,) = plan.depends_on_data
    assert said.startswith("Sizes at loss.py:7 depend on the data, but hardly matter")


def test_a_worst_case_that_broke_off_is_no_bound():
    broken = training(steps=1, coverage=Coverage(ending="failed"))
    plan = plan_for(training(guesses=[MASK]), card_of(8), rerun=lambda variant: broken)
    assert (plan.verdict, plan.needed_at_most) == ("depends-on-data", None)


def test_inputs_that_vary_in_shape_are_in_the_headline():
    plan = plan_for(training(guesses=[Guess("input", "", None, 4096, None)]), card_of(8), rerun=pytest.fail)
    assert "depends on the data" in plan.summary


def test_a_leak_is_not_a_fit():
    plan = plan_for(training(leak=10 * MIB), card_of(8))
    assert (plan.fits, plan.verdict, plan.growth, plan.cards) == (False, "leaks", 10 * MIB, ())
    assert "will run out in about 4" in plan.summary
    assert "train.py:30" in plan.notes[0]


@pytest.mark.parametrize(
    "job", [training(leak=4), training(leak=10 * MIB, coverage=Coverage(steps=3, ending="finished"))]
)
def test_growth_that_cannot_fill_the_card_is_no_leak(job):
    assert plan_for(job, card_of(8)).verdict == "fits"


@pytest.mark.parametrize(("kept", "growth"), [(1, 0), (2, 0), (9, 64 * MIB)])
def test_a_queue_of_batches_is_not_a_leak(kept, growth):
    job, queue = Recorder(coverage=Coverage(steps=3, ending="enough")), []
    for step in range(3):
        job.begin("forward", step)
        queue.append(job.take(64 * MIB))
        if len(queue) > kept:
            job.give(queue.pop(0))
        job.begin("update", step)
    assert plan_for(job.recording, card_of(8)).growth == growth


@pytest.mark.parametrize(
    "seen",
    [Coverage(), Coverage(steps=1, ending="failed"), Coverage(validation_passes=1, ending="unguarded")],
)
def test_a_glimpse_gives_only_a_lower_bound(seen):
    job = replace(training(steps=1), coverage=seen)
    roomy, tight = plan_for(job, card_of(8)), plan_for(job, card_of(2))
    assert (roomy.fits, roomy.verdict, roomy.largest_batch, roomy.cards) == (None, "unknown", None, ())
    assert "lower bound" in roomy.summary
    assert (tight.fits, tight.remedies) == (False, ())
    assert "at least" in tight.summary


@pytest.mark.parametrize("card", [None, card_of(8), card_of(0.25)])
def test_a_script_that_never_used_the_gpu_has_an_answer(card):
    plan = plan_for(Recorder().recording, card)
    assert not plan.fits
    assert plan.peak_allocated == 0
    assert plan._repr_mimebundle_()["text/plain"] == str(plan)

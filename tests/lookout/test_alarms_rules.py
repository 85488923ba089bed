"""The judgements that need no framework, on a card that answers late and on steps of given lengths."""

import itertools
import math
import threading
import time

import pytest

from trainmend.language import Text
from trainmend.lookout.entrance import Entrance
from trainmend.lookout.post import Post
from trainmend.lookout.steps import machine_gpus, waiting
from trainmend.lookout.steps.idle_gpu import Build, IdleGpu, reason_for
from trainmend.lookout.steps.losses import Losses
from trainmend.lookout.steps.waiting import Step, loaders_share, readers_share

BUILD = Build("PyTorch 9", "12.8", Text("move()", "move()"), lambda: False)


def test_a_loss_that_arrives_late_keeps_its_step():
    losses, arrived = Losses(post := Post()), {}
    for step in range(1, 6):
        assert losses.wants(probe=False)
        losses.note(lambda step=step: arrived.get(step))
    assert losses.card_is_busy()
    assert not post.alarms
    arrived |= {1: 0.5, 2: 0.4, 3: math.inf, 4: math.nan, 5: math.nan}
    losses.tick()
    assert "infinite at step 3 (test_alarms_rules.py:" in post.alarms[0].text.en
    assert not losses.card_is_busy()


@pytest.mark.parametrize(("last", "alarms"), [(1.0, 0), (math.nan, 1)])
def test_an_overflow_in_half_precision_may_be_a_scales(last, alarms):
    losses = Losses(post := Post())
    for value in (math.inf, math.inf, last):
        losses.wants(probe=False)
        losses.note(value, may_be_scaled=True)
    assert ["step 1 " in alarm.text.en for alarm in post.alarms] == [True] * alarms


@pytest.mark.parametrize(
    ("cuda", "visible", "driver", "words"),
    [
        (None, None, None, "PyTorch 9 is a CPU-only build. "),
        (None, "", None, "CPU-only build, and CUDA_VISIBLE_DEVICES=''"),
        ("12.8", "", (12, 8), "CUDA_VISIBLE_DEVICES='' hides"),
        ("12.8", "-1", (12, 8), "CUDA_VISIBLE_DEVICES='-1' hides"),
        ("12.8", "2,0", (12, 8), "hides"),
        ("12.8", "1", None, "libcuda"),
        ("12.8", None, (11, 4), "up to 11.4, and PyTorch 9 is built for 12.8"),
        ("12.8", "GPU-8f", (12, 2), "never moved"),
    ],
)
def test_why_a_gpu_is_idle(cuda, visible, driver, words):
    assert words in reason_for(BUILD._replace(cuda=cuda), 2, visible, driver).en


@pytest.mark.parametrize(
    ("cards", "on_cpu", "holds", "alarms"),
    [
        (["L4"], [True] * 3, False, 1),
        ([], [True] * 3, False, 0),
        (["L4"], [True, True, False], False, 0),  # a trial on the CPU first
        (["L4"], [True] * 3, True, 0),  # only the loss is there
    ],
)
def test_when_a_gpu_is_idle(monkeypatch, cards, on_cpu, holds, alarms):
    monkeypatch.setattr(machine_gpus, "gpu_names", lambda: cards)
    idle = IdleGpu(post := Post(), BUILD._replace(holds_a_card=lambda: holds))
    for each in on_cpu:
        idle.note(each)
    idle.tick()
    assert (len(post.alarms), post.faults) == (alarms, {})


def test_a_card_that_only_the_host_has_does_not_count(monkeypatch, tmp_path):
    (tmp_path / "0000:01:00.0").mkdir()
    (tmp_path / "0000:01:00.0" / "information").write_text("Model: \t NVIDIA L4\nDevice Minor: \t 987\n")
    monkeypatch.setattr(machine_gpus, "_DRIVER", tmp_path)
    assert machine_gpus._from_the_kernel() == []
    monkeypatch.setattr(machine_gpus.os, "access", lambda path, _: path == "/dev/nvidia987")
    assert machine_gpus._from_the_kernel() == ["NVIDIA L4"]


QUICK, SLOW = Step(0.02, 0.0, 1), Step(0.1, 0.08, 1)


@pytest.mark.parametrize(
    ("steps", "share"),
    [
        ([SLOW] * 32, 0.8),
        ([Step(0.66, 0.64, 1), *[QUICK] * 7] * 4, 0.8),  # eight workers deliver together
        ([Step(0.09, 0.08, 1), Step(0.01, 0.0, 0)] * 16, 0.8),  # two passes for a batch
        ([*[SLOW] * 9, Step(60, 1, 200)] * 3, 0.8),  # a long validation does not hide it
        ([SLOW] * 12 + [QUICK] * 20, 0),  # a cold cache
        ([*[QUICK] * 4, Step(5, 4.9, 20)] * 8, 0),  # only validation waits
        ([Step(0.0004, 0.0003, 1)] * 900, 0),
        ([SLOW._replace(covered=0.07)] * 32, 0),  # the card works on
    ],
)
def test_a_loaders_share(steps, share):
    assert loaders_share(steps) == pytest.approx(share)


def test_a_readers_share():
    assert readers_share([Step(0.1, 0, 0, 0.08)] * 20) == pytest.approx(0.8)
    assert readers_share([*[Step(0.02, 0, 0)] * 4, Step(5, 0, 0, 4.9)] * 8) == 0


def test_a_loader_that_turns_slow_is_noticed_while_the_job_runs(monkeypatch):
    post, now = Post(), time.perf_counter()
    watch = waiting.Waiting(post, lambda: False)
    monkeypatch.setattr(waiting, "is_last_tick", lambda: False)
    monkeypatch.setattr(waiting.Sampler, "start", lambda _: None)
    monkeypatch.setattr(waiting.time, "perf_counter", lambda: now)
    for count, step in enumerate(itertools.chain([QUICK] * 500, [SLOW] * 40)):
        now, post.vitals.batches = now + step.seconds, count
        post.vitals.waited += step.waited
        watch.step_ended()
        watch.tick()
        assert count > 500 or not post.alarms
    assert [(alarm.cause, alarm.topic) for alarm in post.alarms] == [("data.stalled", "slow")]


def layer_class(seen):
    names = {}
    exec("def call(self, *args, **kwargs): return self.body(*args, **kwargs)", names)
    entrance = Entrance(names["call"], set(), lambda: False)
    entrance.lead_to(lambda layer, *args: (seen.append(layer), entrance.real(layer, *args))[1])

    class Layer:
        __call__ = entrance.stand_in

        def __init__(self, body):
            self.body = body

    return Layer


def test_only_outermost_calls_are_seen_in_any_thread_and_after_an_error():
    Layer = layer_class(seen := [])
    model = Layer(Layer(lambda x: 1 / x))
    with pytest.raises(ZeroDivisionError):
        model(0)
    assert model(2) == 0.5
    thread = threading.Thread(target=model, args=(1,))
    thread.start()
    thread.join()
    assert seen == [model] * 3

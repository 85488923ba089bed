"""Writes that no operator shows, the job's own errors, and faults of ours."""

import ctypes
import gc
import signal
import sys
import traceback
import weakref

import pytest
import torch
from squeezing import assert_exact, outcome, squeezed
from torch import nn

from trainmend.frameworks.torch import tape
from trainmend.frameworks.torch.calls import Block


def native_write(tensor):
    """As a C++ extension would: through the raw pointer, without asking Python for it."""
    ctypes.memset(torch._C.TensorBase.data_ptr(tensor), 0, 16)


def gradients(change, steps=4):
    weight = torch.randn(8, 8, requires_grad=True)
    for step in range(steps):
        hidden = (torch.randn(8, 8) @ weight).exp() + 1
        before = hidden.neg().sin()
        change(hidden, step)
        loss = (hidden.sin().cos() * before).sum()
        del hidden, before
        loss.backward()
    return [weight.grad]


def test_an_extension_that_writes_to_an_activation_is_found_out():
    assert_exact(lambda: gradients(lambda hidden, _: native_write(hidden)))


@pytest.mark.parametrize(
    "write",
    [
        lambda hidden: hidden.detach().numpy().fill(2),
        lambda hidden: ctypes.memset(hidden.data_ptr(), 0, 16),
        lambda hidden: hidden.detach().apply_(lambda _: 3),
    ],
)
def test_a_write_through_a_pointer_is_seen_in_any_step(write):
    assert_exact(lambda: gradients(lambda hidden, step: step == 3 and write(hidden)))


def test_a_source_changed_by_an_extension_raises_rather_than_give_a_wrong_gradient():
    with squeezed():
        weight, shift = torch.randn(8, requires_grad=True), torch.ones(8)
        loss = (weight.sin() + shift).sin().sin().sum()
        native_write(shift)
        with pytest.raises(RuntimeError, match="trainmend cannot recompute the result of add"):
            loss.backward()


@pytest.mark.parametrize("victim", ["activation", "weight"])
def test_autograd_still_refuses_a_saved_tensor_that_was_modified(victim):
    with squeezed():
        weight = torch.randn(8, requires_grad=True)
        hidden = weight.sin().exp()
        with torch.no_grad():
            (hidden if victim == "activation" else weight).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            hidden.sum().backward()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a re-raised error keeps its frames before 3.11")
def test_an_operators_error_has_none_of_our_frames():
    with squeezed(), pytest.raises(RuntimeError, match="cannot be multiplied") as caught:
        torch.ones(2, 3, requires_grad=True).sin() @ torch.ones(4, 5)
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__]


@pytest.mark.parametrize("method", ["freeze", "record", "find"])
@pytest.mark.parametrize("nth", [1, 5, 9])
def test_a_fault_of_ours_restores_what_was_dropped_and_steps_aside(monkeypatch, method, nth):
    def job():
        return gradients(lambda *_: None)

    expected, real, calls = outcome(job), getattr(tape.Tape, method), []

    def faulty(*args):
        calls.append(None)
        if len(calls) == nth:
            raise KeyError("planted")
        return real(*args)

    monkeypatch.setattr(tape.Tape, method, faulty)
    with squeezed(may_step_aside=True) as heard:
        assert outcome(job) == expected
    assert heard.reasons == ["KeyError: 'planted'"]


def test_an_exception_from_the_jobs_signal_handler_is_the_jobs(monkeypatch):
    def out_of_time(number, frame):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, out_of_time)
    monkeypatch.setattr(tape.Tape, "record", lambda *_: signal.raise_signal(signal.SIGUSR1))
    try:
        with squeezed(), pytest.raises(TimeoutError):
            torch.ones(3, requires_grad=True).sin()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_an_allocation_that_is_refused_is_tried_again_after_dropping_more():
    kept_at_each_try = []

    @torch.library.custom_op("trainmend_test::hungry", mutates_args=())
    def hungry(x: torch.Tensor) -> torch.Tensor:
        kept_at_each_try.append(heard.kept_bytes)
        if heard.kept_bytes > x.nbytes:
            raise torch.OutOfMemoryError("planted")
        return x.clone()

    with squeezed(1 << 30) as heard:
        hidden = torch.ones(8, requires_grad=True).exp().exp().exp()
        assert torch.equal(hungry(hidden.detach()), hidden)
        assert kept_at_each_try == [2 * hidden.nbytes, hidden.nbytes]
        with pytest.raises(torch.OutOfMemoryError):  # nothing more can go
            hungry(torch.ones(1))


def test_nothing_is_recomputed_while_there_is_room():
    heard = assert_exact(lambda: gradients(lambda *_: None), allowance=1 << 30, replays=False)
    assert (len(heard.tallies), heard.replays) == (4, 0)


def test_gates_that_are_computed_in_place_after_being_saved_can_be_dropped():
    with squeezed() as heard:
        cell, state = nn.GRUCell(8, 8), torch.zeros(4, 8)
        for _ in range(10):
            state = cell(torch.randn(4, 8), state)
        assert heard.kept_bytes <= 2 * 4 * 24 * 4  # one step's gates
        handles = list(heard.engine.session.keeper._handles)
        assert not [handle for handle in handles if not handle.block and handle.tensor().stride() == (24, 1)]


def test_a_graph_without_a_backward_pass_is_freed_at_once():
    gc.disable()
    try:
        with squeezed(1 << 30) as heard:
            hidden = nn.Linear(8, 8)(torch.randn(8, 8)).exp()
            storage = weakref.ref(hidden.untyped_storage())
            assert heard.kept_bytes == hidden.nbytes
            del hidden
            assert storage() is None
            assert heard.kept_bytes == 0
    finally:
        gc.enable()


def test_what_is_carried_between_steps_does_not_grow_the_tape():
    def blocks():
        gc.collect()
        return sum(type(thing) is Block for thing in gc.get_objects())

    with squeezed():
        layer, state, counts = nn.Linear(8, 8), torch.zeros(8, 8), []
        for step in range(12):
            output = layer(torch.randn(8, 8) + state).tanh()
            state, _logged = output.detach() * 0.5, output.softmax(0)
            output.sum().backward()
            if step in (5, 11):
                counts.append(blocks())
    assert counts[0] == counts[1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_running_total_in_validation_does_not_keep_its_batches(mode):
    with squeezed(1 << 30):
        model, correct, batches = nn.Sequential(nn.Linear(64, 8), nn.Tanh()), 0, []
        _left_from_training = model(torch.randn(2, 64))
        with mode():
            for _ in range(10):
                batch = torch.tensor([[1.0] * 64] * 32)
                batches.append(weakref.ref(batch.untyped_storage()))
                output = model(batch)
                correct = correct + (output.argmax(1) == 0).sum()
        assert sum(batch() is not None for batch in batches) <= 2


def test_raw_data_is_not_kept_for_the_sake_of_what_was_made_from_it():
    with squeezed():
        _weight = torch.ones(2, requires_grad=True).exp()  # as weight_norm leaves behind
        data = torch.tensor([1.0] * 4096)
        raw = weakref.ref(data.untyped_storage())
        data = (data - 0.5) / 2
        assert raw() is None


def test_a_dropout_mask_is_dropped_too():
    with squeezed() as heard:
        loss = nn.functional.dropout(torch.ones(4096, requires_grad=True).sin()).sum() + 0
        assert heard.kept_bytes == 0
        assert [handle.block.size for handle in heard.engine.session.keeper._handles if handle.block] == [
            4 * 4096
        ]
        loss.backward()


def test_an_unused_head_does_not_cost_a_copy_of_the_weights(monkeypatch):
    copies, copy_of = [], tape.copy_of
    monkeypatch.setattr(tape, "copy_of", lambda storage: copies.append(storage) or copy_of(storage))
    with squeezed(1 << 30):
        model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            output = model(torch.randn(2, 64))
            _logged = output.softmax(1)
            output.sum().backward()
            optimizer.step()
    assert copies == []


def test_torch_is_left_as_it_was():
    before = dict(vars(torch.Tensor)), torch.autograd.graph.disable_saved_tensors_hooks
    with squeezed():
        torch.ones(2, requires_grad=True).sin().sum().backward()
    assert (dict(vars(torch.Tensor)), torch.autograd.graph.disable_saved_tensors_hooks) == before
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize("backward", [True, False])
def test_a_tape_sets_off_no_collection_and_leaves_the_collector_as_it_was(backward):
    def long_pass():
        hidden = torch.ones(2, requires_grad=True)
        for _ in range(300):
            hidden = hidden.sin()
        return hidden.sum()

    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    thresholds = gc.get_threshold()
    with squeezed(1 << 30):
        long_pass().backward()
        gc.collect()
        before, loss = collections(), long_pass()
        assert collections() == before
        if backward:
            loss.backward(retain_graph=True)
        else:
            del loss
        assert gc.get_threshold() == thresholds
        _unfinished = long_pass()
    assert gc.get_threshold() == thresholds

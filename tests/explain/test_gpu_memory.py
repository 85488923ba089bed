"""The arithmetic that tells the ways to run out of GPU memory apart."""

import pytest
from explain.samples import TORCH, advice, alternatives, explain, traceback

FORWARD = (f"{TORCH}/nn/modules/linear.py", "forward", "return F.linear(input, self.weight)")
BACKWARD = (f"{TORCH}/_tensor.py", "backward", "torch.autograd.backward(")
STEP = (f"{TORCH}/optim/adam.py", "step", "self._init_group(")
MOVE = (f"{TORCH}/nn/modules/module.py", "_apply", "param_applied = fn(param)")
UPLOAD = ("data.py", "load", "self.images = images.cuda()")
VALIDATE = ("train.py", "validate", "model(x)")


def out_of_memory(*frames, asked=1.0, free=0.5, allocated=22.5, cached=0.25, extra=""):
    return traceback(
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked} GiB. GPU 0 has a total "
        f"capacity of 24.00 GiB of which {free} GiB is free. {extra}Of the allocated memory {allocated} GiB "
        f"is allocated by PyTorch, and {cached} GiB is reserved by PyTorch but unallocated.",
        *frames,
    )


def readings(*sizes):
    return "".join(f"step {step} loss 0.5 mem {size}MB\n" for step, size in enumerate(sizes))


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (out_of_memory(FORWARD), "activations"),
        (out_of_memory(BACKWARD), "activations"),
        (out_of_memory(STEP, FORWARD), "activations"),  # the optimizer called a closure
        (out_of_memory(STEP), "model-state"),
        (out_of_memory(MOVE), "model-state"),
        (out_of_memory(FORWARD, asked=90), "oversized-tensor"),
        (out_of_memory(FORWARD, allocated=3), "other-process"),
        (out_of_memory(FORWARD, allocated=15, cached=8), "fragmentation"),
        (out_of_memory(FORWARD, asked=0.02), "activations"),  # a little is always cached
        (out_of_memory(UPLOAD, asked=19, allocated=6, free=17), "resident-data"),
        (readings(900, 4000, 9000, 15000, 21000) + out_of_memory(FORWARD), "leak"),
        (readings(900, 21000, 21000, 21000, 21000) + out_of_memory(FORWARD), "activations"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_figures_and_phase_decide(log, cause):
    assert explain(log).cause == f"gpu-memory.{cause}"


def test_the_budget_offered_is_what_the_job_had():
    assert explain(out_of_memory(FORWARD)).fixes[0].code == "trainmend run --memory 23.3GB train.py"


def test_a_capped_process_is_judged_against_its_cap():
    answer = explain(out_of_memory(FORWARD, free=19, allocated=3.5, extra="4.00 GiB allowed; "))
    assert (answer.cause, alternatives(answer)) == ("gpu-memory.activations", ["gpu-memory.preallocation"])
    assert "--memory 4096MB" in answer.fixes[0].code


@pytest.mark.parametrize(
    "log",
    [
        "torch==2.1.2\n" + out_of_memory(FORWARD),
        out_of_memory(FORWARD).replace("torch.OutOfMemoryError", "torch.cuda.OutOfMemoryError"),
        out_of_memory(FORWARD).replace("python3.12", "python3.8"),
    ],
    ids=["stated", "by-wording", "old-python"],
)
def test_an_old_pytorch_gets_its_own_remedy(log):
    answer = explain(log)
    assert "trainmend run" not in advice(answer)
    assert "torch.utils.checkpoint" in answer.fixes[0].code
    assert "BatchNorm" in answer.fixes[0].text


def test_nothing_is_advised_that_is_on_already():
    answer = explain("bf16=True, gradient_checkpointing=True\n" + out_of_memory(FORWARD))
    assert "accumulate gradients" in answer.fixes[0].text
    assert not any(
        word in advice(answer).lower() for word in ("bf16", "autocast", "checkpoint", "trainmend run")
    )


def test_evaluation_needs_no_recomputation():
    answer = explain(out_of_memory(VALIDATE, FORWARD))
    assert "no_grad" in answer.fixes[0].code
    assert "trainmend run" not in advice(answer)


def test_a_notebook_is_offered_fit():
    cell = ("/tmp/ipykernel_7/1.py", "<module>", "model(x)")
    assert explain(out_of_memory(cell, FORWARD)).fixes[0].code.endswith("model = trainmend.fit(model)")

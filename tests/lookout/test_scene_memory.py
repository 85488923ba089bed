"""What took the memory, in a job where it ran out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lookout import scene_jobs as jobs
from lookout.forked import run_all
from run.launching import reported, script

from trainmend.lookout.scene.card_users import Card, others, users_of
from trainmend.observed import CardUser
from trainmend.sizes import GIB, MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the jobs fork, and read /proc")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_all(tmp_path_factory.mktemp("torch"), "torch", jobs.TORCH, jobs.TORCH_JOBS, ["torch._dynamo"])


@pytest.fixture(scope="module")
def with_paddle(tmp_path_factory):
    pytest.importorskip("paddle")
    return run_all(tmp_path_factory.mktemp("paddle"), "paddle", jobs.PADDLE, jobs.PADDLE_JOBS)


def large(outcome):
    """Each group's MiB, name, and the mark on its line."""
    assert not outcome.faults
    groups = (group for group in outcome.scene.tensors if group.size >= 4 * MIB)
    return {
        (each.size // MIB, each.name, each.made_at and each.made_at.code.partition("# ")[2])
        for each in groups
    }


@pytest.mark.parametrize(("name", "model"), [("first_step", "self"), ("late_step", "net")])
def test_what_only_autograd_holds_is_found_with_its_line(outcomes, name, model):
    assert large(outcomes[name]) == {
        (8, None, "linear"),
        (8, None, "tanh"),
        (5, f"{model}.table.weight", "table"),
    }


def test_a_branch_that_was_never_watched_gets_no_other_lines_name(outcomes):
    assert large(outcomes["late_branch"]) == {(8, None, None)}


def test_each_storage_counts_once_and_a_doubtful_line_is_left_out(outcomes):
    assert large(outcomes["before_any_module"]) == {
        (36, "data", "data"),
        (28, "store.images", "images"),
        (20, "loaded", "loaded"),
        (12, "again", "again"),
        (8, "unsure", None),
    }


def test_the_items_of_a_list_are_one_group(outcomes):
    outcome = outcomes["leak_to_the_limit"]
    kept = outcome.scene.tensors[0]
    assert (kept.name, kept.made_at.line, kept.shape) == ("kept[0]", outcome.line("kept"), (MIB // 2,))
    assert kept.count > 32
    assert kept.size == kept.count * 2 * MIB


def test_it_works_with_no_memory_left_at_all(outcomes):
    assert large(outcomes["small_objects_to_the_limit"]) == {(32, "big", "big")}


@pytest.mark.parametrize(("name", "largest"), [("checkpointed", "out"), ("odd_tensors", "spy")])
def test_neither_a_checkpoint_nor_a_subclass_runs(outcomes, name, largest):
    assert outcomes[name].scene.tensors[0].name == largest


def test_a_shape_error_shows_the_weights_of_the_layer_that_failed(outcomes, with_paddle):
    scene = outcomes["wrong_shape"].scene
    shown = [(each.name, each.shape, each.dtype, each.device) for each in scene.scopes[0].variables]
    assert shown[0] == ("self.body[1].weight", (4, 32), "float32", "cpu")
    assert shown[2] == ("batch['x']", (2, 8), "float32", "cpu")
    assert not scene.tensors
    shown = [
        (each.name, each.shape, each.dtype, each.device)
        for each in with_paddle["wrong_shape"].scene.scopes[0].variables
    ]
    assert shown[:2] == [("x", (2, 9), "float32", "cpu"), ("self.fc.weight", (8, 512), "float32", "cpu")]


def test_paddles_tensors_and_activations(with_paddle):
    assert large(with_paddle["first_step"]) == {(36, "data", "data"), (8, None, "linear"), (8, None, "tanh")}
    assert large(with_paddle["late_step"]) == {(16, "autograd", None)}
    assert "trainmend" not in with_paddle["wrong_shape"].error


def test_the_report_of_a_run_has_them(tmp_path):
    source = """
        import torch
        cache = torch.ones(8, 1 << 20)
        torch.empty(1 << 60, dtype=torch.uint8)
    """
    done, report = reported(tmp_path, script(tmp_path, source))
    assert "cache" in done.stderr
    assert "job.py:3" in done.stderr
    assert f"'size': {32 * MIB}" in str(report["observed"])


def test_neighbours_on_the_card_are_named_by_their_script_alone(tmp_path):
    path = script(tmp_path, "print(flush=True); input()", "serve.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, path, "--token", "secret"], **pipes) as neighbour:
        neighbour.stdout.readline()
        users = others([(os.getpid(), 2 * GIB), (neighbour.pid, 9 * GIB)], 11 * GIB + 400 * MIB, GIB)
        neighbour.communicate(b"\n")
    assert users == (CardUser(neighbour.pid, 9 * GIB, f"{Path(sys.executable).name} serve.py"),)


def test_in_a_container_only_their_amount_is_known():
    hosts_ids = [(2**22 + 1, 2 * GIB + 500 * MIB), (2**22 + 2, 9 * GIB)]
    assert others(hosts_ids, 12 * GIB, 2 * GIB) == (CardUser(None, 9 * GIB),)
    assert others(hosts_ids[:1], 3 * GIB, 2 * GIB) == others([], 3 * GIB, 2 * GIB) == ()
    (hidden,) = others([], 12 * GIB, 2 * GIB)
    assert hidden.pid is None
    assert 8 * GIB < hidden.used < 10 * GIB


def test_with_no_driver_to_ask_the_frameworks_figure_is_used():
    (hidden,) = users_of(Card("GPU-none", 0, GIB, 12 * GIB))
    assert hidden.pid is None
    assert hidden.used > 9 * GIB


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda(tmp_path):
    cases = {
        "runs_out": """
            data = torch.ones(9, MB)
            data = data.cuda()  # data
            Net().cuda()(torch.randn(4096, 8, device="cuda"))
            torch.empty(1 << 45, device="cuda")
        """,
        "asserts": """
            labels = torch.tensor([7, 9], device="cuda")
            nn.functional.cross_entropy(torch.ones(2, 3, device="cuda"), labels).item()
        """,
    }
    holder = "import torch; x = torch.ones(1 << 30, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        try:
            outcomes = run_all(tmp_path, "torch", jobs.TORCH, cases)
        finally:
            other.communicate(b"\n")
    assert (36, "data", "data") in large(outcomes["runs_out"])
    assert sum(user.used for user in outcomes["runs_out"].scene.card_users) > 3 * GIB
    labels = outcomes["asserts"].scene.scopes[0].variables[0]
    assert (labels.name, labels.shape, labels.device) == ("labels", (2,), "cuda:0")

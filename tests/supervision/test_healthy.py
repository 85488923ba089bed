"""Real jobs that pause for longer than a hung one may, and must be left alone."""

import sys

from run.launching import reported, script
from supervision.injecting import JOBS, LOOPBACK, free_ports

TWO_RANKS = """
    import time
    import numpy as np, torch, torch.distributed as dist

    def train():
        for _ in range(20):
            model(torch.randn(4, 8)).sum().backward()

    def with_the_model():
        for _ in range(14):
            with torch.no_grad():
                model.module(torch.randn(4, 8))
            time.sleep(0.5)

    def evaluate():
        until, scores = time.monotonic() + 7, np.random.rand(100_000)
        while time.monotonic() < until:
            np.percentile(scores, 95)

    def only_sleeps():
        time.sleep(33)

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    train()
    for pause in [{pauses}]:
        if dist.get_rank() == 0:
            pause()
        dist.barrier()
        train()
    dist.destroy_process_group()
"""
PADDLE_FIT = """
    import time
    import numpy as np, paddle

    class Data(paddle.io.Dataset):
        def __init__(self, seconds):
            self.seconds = seconds

        def __len__(self):
            return 16

        def __getitem__(self, index):
            time.sleep(self.seconds)
            return np.ones(8, "float32"), np.ones(1, "float32")

    model = paddle.Model(paddle.nn.Linear(8, 1))
    model.prepare(paddle.optimizer.SGD(0.01, parameters=model.parameters()), paddle.nn.MSELoss())
    model.fit(Data(0), Data(0.5), verbose=0)
"""


def assert_left_alone(folder, *words):
    environment = LOOPBACK | {"MASTER_PORT": free_ports(1)[0]}
    done, report = reported(folder, "--on-hang", "stop", *words, env=environment, cwd=folder)
    assert (done.returncode, report["cause"]) == (0, "none"), done.stderr
    assert "No progress" not in done.stderr


def two_ranks(folder, pauses):
    job = script(folder, TWO_RANKS.format(pauses=pauses))
    return "--", "bash", JOBS / "by_hand.sh", 2, "0 1", sys.executable, job


def test_by_default_one_rank_may_be_idle_while_the_other_waits(tmp_path):
    assert_left_alone(tmp_path, *two_ranks(tmp_path, "only_sleeps"))


def test_validation_and_metrics_on_one_rank_may_outlast_hang_after(tmp_path):
    assert_left_alone(tmp_path, "--hang-after", 5, *two_ranks(tmp_path, "with_the_model, evaluate"))


def test_paddles_own_loop_with_slow_validation(tmp_path):
    assert_left_alone(tmp_path, "--hang-after", 5, script(tmp_path, PADDLE_FIT))

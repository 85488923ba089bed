"""A script that starts its own two ranks: spawning.py spawn|fork|paddle"""

import os
import sys

import faults


def torch_rank(rank):
    import torch_job

    faults.RANK = rank
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    torch_job.train()


def paddle_rank():
    import paddle_job

    faults.RANK = int(os.environ["PADDLE_TRAINER_ID"])
    paddle_job.train()


if __name__ == "__main__":
    if sys.argv[1] == "paddle":
        import paddle

        paddle.distributed.spawn(paddle_rank, nprocs=2, backend="gloo", ips="127.0.0.1")
    else:
        import torch

        torch.multiprocessing.start_processes(torch_rank, nprocs=2, start_method=sys.argv[1])

"""Run one training script on a real GPU and record what the CUDA allocator did.

    python benchmarks/truth/record.py PREFIX [--cap GIB] [--ranks N] -- SCRIPT ARGS

Writes PREFIX.json (the peaks) and PREFIX.allocs.tsv.gz (every allocation, free and segment, in order).
"""

import argparse
import gzip
import json
import os
import runpy
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

TRACED = {"alloc", "free_completed", "segment_alloc", "segment_free", "segment_map", "segment_unmap"}


def become_first_rank(ranks):
    """Several ranks cannot share one card under NCCL, so the others are left to PyTorch's fake group."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="0")
    if ranks == 1:
        return
    from torch.testing._internal.distributed.fake_pg import FakeStore

    ddp = torch.nn.parallel.DistributedDataParallel
    start, wrap = torch.distributed.init_process_group, ddp.__init__

    def start_fake(*_, **__):
        start("fake", rank=0, world_size=ranks, store=FakeStore())

    def reduce_in_place(_, bucket):
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    def wrap_with_hook(model, *args, **kwargs):
        wrap(model, *args, **kwargs)
        # The fake group's futures are empty, which DDP refuses.
        model.register_comm_hook(None, reduce_in_place)

    torch.distributed.init_process_group, ddp.__init__ = start_fake, wrap_with_hook


def outside_allocator():
    """The context and the libraries' own memory; other processes on the card count too."""
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def write_trace(path):
    with gzip.open(path, "wt") as out:
        out.write("action\taddress\tbytes\tstream\n")
        for event in torch.cuda.memory._snapshot()["device_traces"][0]:
            if event["action"] in TRACED:
                out.write(f"{event['action']}\t{event['addr']}\t{event['size']}\t{event['stream']}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix")
    parser.add_argument("--cap", type=float, help="the allocator's limit, in GiB")
    parser.add_argument("--ranks", type=int)
    parser.add_argument("--alone", action="store_true", help="nothing else is on the card")
    split = sys.argv.index("--")
    options, sys.argv = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]

    card = torch.cuda.get_device_properties(0)
    if options.cap:
        torch.cuda.set_per_process_memory_fraction(options.cap * 2**30 / card.total_memory)
    if options.ranks:
        become_first_rank(options.ranks)
    torch.cuda.memory._record_memory_history(context=None, max_entries=2_000_000)
    # Sampled after each step, because NCCL gives its buffers back when the script ends the group.
    outside = [0]
    if options.alone:
        register_optimizer_step_post_hook(lambda *_: outside.append(outside_allocator()))

    command, outcome = " ".join(sys.argv), "ok"
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except torch.OutOfMemoryError:
        outcome = "oom"

    stats = torch.cuda.memory_stats()
    result = {
        "command": command,
        "outcome": outcome,
        "cap_gib": options.cap,
        "ranks": options.ranks,
        "allocator": os.environ.get("PYTORCH_CUDA_ALLOC_CONF"),
        "peak_allocated": stats["allocated_bytes.all.peak"],
        "peak_reserved": stats["reserved_bytes.all.peak"],
        "retries": stats["num_alloc_retries"],
        "outside_allocator": max(outside) or None,
        "device": card.name,
        "total_memory": card.total_memory,
        "torch": torch.__version__,
    }
    Path(f"{options.prefix}.json").write_text(json.dumps(result))
    write_trace(f"{options.prefix}.allocs.tsv.gz")


if __name__ == "__main__":
    main()

"""Run a job as it is, then write down its step times and a digest of all that it learnt.

python observe.py RESULT.json JOB.py ARGS...
"""

import hashlib
import json
import os
import runpy
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

result, *sys.argv = sys.argv[1:]
updates = []
if "OBSERVE_DETERMINISTIC" in os.environ:
    torch.use_deterministic_algorithms(True, warn_only=True)


def note_time(*_):
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    updates.append(time.perf_counter())


register_optimizer_step_post_hook(note_time)
job = runpy.run_path(sys.argv[0], run_name="__main__")
model, optimizer = job["model"], job["optimizer"]

digest = hashlib.sha256(torch.get_rng_state().numpy())
for tensor in model.state_dict().values():
    digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
moments = [value for state in optimizer.state.values() for value in state.values() if torch.is_tensor(value)]
facts = {
    "digest": digest.hexdigest(),
    "weights": sum(weight.nbytes for weight in model.parameters()),
    "optimizer": sum(moment.nbytes for moment in moments),
    "resident": psutil.Process().memory_info().rss,
    "allocated": torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0,
    "reserved": torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0,
    "steps": [later - earlier for earlier, later in pairwise(updates)],
}
Path(result).write_text(json.dumps(facts))

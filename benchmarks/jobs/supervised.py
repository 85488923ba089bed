"""A healthy job for overhead.py. For each line "ROWS STEPS" it trains, and prints its CPU time.

python supervised.py torch|paddle shallow|deep
"""

import importlib
import os
import sys
import threading
import time

import numpy as np

F = importlib.import_module(sys.argv[1])
nn, IS_TORCH = F.nn, sys.argv[1] == "torch"
data = F.utils.data if IS_TORCH else F.io
IS_DEEP = sys.argv[2] == "deep"
WIDTH = 16 if IS_DEEP else 256


class Samples(data.Dataset):
    sample = np.zeros(0)

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        return self.sample


def endless(loader):
    while True:
        yield from loader


def block():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Identity())


if not os.environ.get("NO_THREAD"):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
F.manual_seed(0) if IS_TORCH else F.seed(0)
model = nn.Sequential(*(block() for _ in range(50 if IS_DEEP else 2)))  # of four modules each
if IS_TORCH:
    optimizer = F.optim.SGD(model.parameters(), 1e-4)
else:
    optimizer = F.optimizer.SGD(1e-4, parameters=model.parameters())
clear = optimizer.zero_grad if IS_TORCH else optimizer.clear_grad
samples, criterion = Samples(), nn.MSELoss()
batches = None

for line in sys.stdin:
    rows, steps = map(int, line.split())
    if len(samples.sample) != rows:
        samples.sample = np.random.default_rng(0).random((rows, WIDTH), "float32")
        batches = endless(data.DataLoader(samples, batch_size=4))
    own, whole = time.thread_time(), time.process_time()
    for _ in range(steps):
        batch = next(batches)
        batch = batch[0] if isinstance(batch, list) else batch
        criterion(model(batch), batch).backward()
        optimizer.step()
        clear()
    own, whole = time.thread_time() - own, time.process_time() - whole
    print(own, whole - own, flush=True)

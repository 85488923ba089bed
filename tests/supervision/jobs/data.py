import time
from pathlib import Path

import numpy as np
from faults import has


class Samples:
    def __len__(self):
        return 24 if has("fewer-batches") else 40 if has("more-batches") else 32

    def __getitem__(self, index):
        if index == 21 and has("stuck-loader"):
            time.sleep(3600)  # stuck-loader
        if index == 21 and has("missing-file"):
            Path("images/21.jpg").read_bytes()  # missing-file
        label = 7 if index == 21 and has("bad-label") else index % 3
        return np.full(8, index / 32, "float32"), np.int64(label)

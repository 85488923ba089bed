"""Loaders that feed a GPU."""

import torch
from lookout.loading_kit import Numbers, failure_of, held, loader, looped, post
from lookout.loading_runner import run_checks

from trainmend.observed import Samples


def check_cuda_is_not_started_by_us():
    post.skip_bad_batches = 2
    batches = loader(Numbers(8, bad={1}), num_workers=1)
    assert (looped(batches), held(next(iter(batches)))) == ([(4, 5, 6, 7)], (0, 0, 2, 3))
    assert not torch.cuda.is_initialized()


def check_cuda_pinning_passes_on_failures_and_stand_ins():
    for workers in (0, 2):
        post.skipped.clear()
        post.skip_bad_batches = 1
        batches = iter(loader(Numbers(12, bad={1, 9}), num_workers=workers, pin_memory=True))
        mended = next(batches)
        assert held(mended) == (0, 0, 2, 3)
        assert mended.is_pinned()
        assert failure_of(batches)[1] == Samples((8, 9, 10, 11), 2, 9)


if __name__ == "__main__":
    run_checks(globals(), post)

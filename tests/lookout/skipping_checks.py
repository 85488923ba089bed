"""`--skip-bad-batches` in one process, in either framework."""

import gc
import os
import traceback

import numpy as np
from lookout.loading_kit import (
    IS_PADDLE,
    Numbers,
    Stream,
    counted,
    failure_of,
    framework,
    held,
    io,
    loader,
    looped,
    post,
)
from lookout.loading_runner import run_checks

from trainmend.observed import Samples


def allow(most):
    post.skip_bad_batches = most
    post.skipped.clear()
    post.alarms.clear()


def done():
    return [(skipped.samples.batch, skipped.samples.failed, skipped.action) for skipped in post.skipped]


def drawn_singly(batches):
    iterator, seen = iter(batches), []
    while (batch := next(iterator, None)) is not None:
        seen.append(held(batch))
        batch[:] = -1  # as a job that normalises in place
    return seen


def check_a_plain_loop_does_without_the_batch():
    for options in ({}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}):
        allow(6)
        batches = loader(Numbers(18, bad={0, 9, 17}), **options)
        for _ in range(2):
            assert looped(batches) == [(4, 5, 6, 7), (12, 13, 14, 15)]
        assert done() == [(0, 0, "left-out"), (2, 9, "left-out"), (4, 17, "left-out")] * 2


def check_the_report_has_the_error_and_the_users_line():
    for workers in (0, 1):
        allow(1)
        for batch in loader(Numbers(12, bad={6}), num_workers=workers):
            assert post.samples() == Samples(held(batch), held(batch)[0] // 4)
        (skipped,) = post.skipped
        assert (skipped.samples, skipped.error) == (Samples((4, 5, 6, 7), 1, 6), "OSError: cannot read 6")
        assert (skipped.place.function, skipped.place.code[:16]) == ("__getitem__", "raise self.error")


def check_one_more_than_allowed_raises():
    for workers in (0, 2):
        allow(2)
        error, samples = failure_of(loader(Numbers(24, bad={1, 5, 9, 13}), num_workers=workers))
        assert isinstance(error, OSError)
        assert "cannot read 9" in str(error)
        assert "trainmend" not in "".join(traceback.format_exception(error))
        assert samples == Samples((8, 9, 10, 11), 2, 9)
        assert done() == [(0, 1, "left-out"), (1, 5, "left-out")]


def check_a_batch_that_is_never_drawn_does_not_count():
    allow(1)
    assert held(next(iter(loader(Numbers(12, bad={5}), num_workers=1)))) == (0, 1, 2, 3)
    assert looped(loader(Numbers(8, bad={0}))) == [(4, 5, 6, 7)]
    assert done() == [(0, 0, "left-out")]


def check_a_loop_that_counts_gets_a_mended_batch():
    for workers in (0, 2):
        allow(3)
        batches = loader(Numbers(10, bad={0, 5, 7, 9}), num_workers=workers)
        assert counted(batches) == [(1, 1, 2, 3), (4, 4, 6, 6), (8, 8)]
        assert done() == [(0, 0, "mended"), (1, 5, "mended"), (2, 9, "mended")]


def check_what_cannot_be_mended_is_replaced_at_its_size():
    for workers in (0, 2):
        allow(3)
        batches = loader(Numbers(13, bad={12}, odd={1, 6}), num_workers=workers)
        assert drawn_singly(batches) == [(8, 9, 10, 11)] * 3 + [(8,)]
        assert done() == [(0, None, "replaced"), (1, None, "replaced"), (3, 12, "replaced")]


def check_samples_that_come_one_at_a_time():
    for workers in (0, 1):
        allow(2)
        assert counted(loader(Numbers(4, bad={0, 3}), None, num_workers=workers)) == [(1,), (1,), (2,), (2,)]


def check_a_stand_in_has_only_samples_that_the_sampler_gave():
    allow(1)
    assert counted(loader(Numbers(50, bad={7}), batch_sampler=[[7], [31], [40]])) == [(31,), (31,), (40,)]


def check_zipped_loaders_stay_paired():
    allow(1)
    pairs = []
    for left, right in zip(loader(Numbers(12, bad={1})), loader(Numbers(12)), strict=True):
        pairs.append((held(left)[-1], held(right)[-1]))
    assert pairs == [(3, 3), (7, 7), (11, 11)]


def check_counting_is_seen_through_a_progress_bar():
    class Bar(list):
        def __iter__(self):
            yield from loader(Numbers(8, bad={7}))

    allow(2)
    assert looped(Bar()) == [(0, 1, 2, 3)]
    assert counted(Bar([None] * 2)) == [(0, 1, 2, 3), (4, 5, 6, 6)]


def check_a_loop_is_told_from_counting_once_python_has_tuned_it():
    def shown(batches):
        yield from batches

    allow(1)
    seen = [held(next(iter(loader(Numbers(1)))))]
    for batches in (range(100), loader(Numbers(8, bad={7}))):
        for batch in shown(batches):
            seen.append(batch)
    assert done() == [(1, 7, "left-out")]


def check_with_nothing_to_stand_in_the_error_is_raised():
    allow(5)
    error, samples = failure_of(loader(Numbers(2, bad={0, 1}), 1), drawn_singly)
    assert "cannot read 0" in str(error)
    assert (samples, post.skipped) == (Samples((0,), 0, 0), [])
    assert "trainmend" not in "".join(traceback.format_exception(error))
    assert [alarm.topic for alarm in post.alarms] == ["no-stand-in"]


def check_a_stream_that_raised_is_not_gone_past():
    for workers in (0, 1):
        allow(5)
        error, _ = failure_of(loader(Stream(Numbers(12, bad={5})), num_workers=workers))
        assert "cannot read 5" in str(error)
        assert (post.skipped, [alarm.topic for alarm in post.alarms]) == ([], ["iterable"])


def check_a_stream_goes_past_what_cannot_be_collated():
    for workers in (0, 1):
        allow(4)
        batches = loader(Stream(Numbers(12, odd={1, 9})), num_workers=workers)
        assert looped(batches) == [(4, 5, 6, 7)]
        assert drawn_singly(batches) == [(4, 5, 6, 7)] * 3


def check_an_exit_is_no_bad_batch():
    for kind in (KeyboardInterrupt, SystemExit):
        allow(5)
        assert isinstance(failure_of(loader(Numbers(8, bad={5}, error=kind)))[0], kind)
        assert not post.skipped


def mark_ready(_):
    io.get_worker_info().dataset.opened_by = os.getpid()


class ForWorkers(Numbers):
    def __getitem__(self, index):
        assert self.opened_by == os.getpid()
        return super().__getitem__(index)


def check_a_stand_in_is_loaded_by_a_worker_if_the_rest_are():
    allow(1)
    batches = loader(ForWorkers(8, bad={2}), num_workers=1, worker_init_fn=mark_ready)
    assert counted(batches) == [(0, 1, 1, 3), (4, 5, 6, 7)]


def check_the_jobs_random_numbers_are_untouched():
    def draws(bad, workers):
        np.random.seed(0)
        (framework.seed if IS_PADDLE else framework.manual_seed)(0)
        batches = counted(loader(Numbers(12, bad=bad), shuffle=True, num_workers=workers))
        return (
            [batch for batch in batches if len(set(batch)) == 4],
            np.random.rand(),
            framework.rand([1]).item(),
        )

    for workers in (0, 1):
        allow(0)
        sound, *numbers = draws((), workers)
        allow(1)
        assert draws((), workers) == (sound, *numbers)
        assert draws({5}, workers) == ([batch for batch in sound if 5 not in batch], *numbers)


def check_no_iterator_is_left_for_the_garbage_collector():
    """Its workers would linger, and a later one that was forked with it could hang."""

    def iterators():
        return {id(thing) for thing in gc.get_objects() if "DataLoaderIter" in type(thing).__name__}

    gc.disable()
    try:
        for workers in (0, 1):
            for read in (looped, drawn_singly):
                allow(3)
                read(loader(Numbers(12, bad={1, 2, 11}, odd={5}), num_workers=workers))
                before = iterators()
                gc.collect()
                assert iterators() == before
    finally:
        gc.enable()


if __name__ == "__main__":
    run_checks(globals(), post)

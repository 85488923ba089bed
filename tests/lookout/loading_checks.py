"""What the lookout knows of a loader, in either framework."""

import gc
import inspect
import multiprocessing
import threading
import time
import traceback
import weakref

import numpy as np
from lookout.loading_kit import (
    IS_PADDLE,
    Numbers,
    Stream,
    failure_of,
    held,
    io,
    loader,
    looped,
    post,
    train_on,
    wait_until,
)
from lookout.loading_runner import run_checks

from trainmend.observed import Samples

vitals = post.vitals


def assert_follows(batches, length):
    before = vitals.batches
    for position, batch in enumerate(batches):
        assert post.samples() == Samples(held(batch), position)
        assert all(type(index) is int for index in post.samples().indices)
    assert vitals.batches - before == length
    assert post.samples() is None


def check_nothing_of_the_jobs_is_kept_alive():
    batches = iter(loader(Numbers(12), num_workers=1))
    reference = weakref.ref(next(batches))
    if IS_PADDLE:
        gc.collect()  # it leaves each batch in a cycle
    assert reference() is None


def check_the_batch_in_use_is_known():
    for options in ({}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}):
        batches = loader(Numbers(22), shuffle=True, **options)
        for _ in range(2):
            assert_follows(batches, 6)


def check_any_sampler_is_followed():
    for workers in (0, 1):
        assert_follows(loader(Numbers(5), batch_size=None, num_workers=workers), 5)
        orders = [np.array([4, 2]), (1,), range(2, 5), [np.int64(0), 3]]
        assert_follows(loader(Numbers(5), batch_sampler=orders, num_workers=workers), 4)


def check_a_generator_of_indices_is_not_used_up():
    orders = [(index for index in (3, 1))]
    assert [(held(batch), post.samples()) for batch in loader(Numbers(5), batch_sampler=orders)] == [
        ((3, 1), Samples((), 0))
    ]


class Files(Numbers):
    def __getitem__(self, name):
        return super().__getitem__(len(name))


def check_other_indices_become_short_strings():
    for _ in loader(Files(1), batch_sampler=[["a.jpg", "x" * 500 + ".png"]]):
        short, long = post.samples().indices
    assert short == "a.jpg"
    assert len(long) <= 80
    assert long.endswith(".png")


def check_a_stream_has_positions_and_no_indices():
    for workers in (0, 1):
        seen = [post.samples() for _ in loader(Stream(Numbers(10)), num_workers=workers)]
        assert seen == [Samples((), position) for position in range(3)]


def check_the_loader_last_drawn_from_is_reported():
    first, second = iter(loader(Numbers(8))), iter(loader(Numbers(8), batch_size=2))
    for iterator in (first, second, second, first):
        assert held(next(iterator)) == post.samples().indices


def check_the_sample_that_raised_is_named():
    for workers in (0, 2):
        for bad in (8, 10, 11):
            error, samples = failure_of(loader(Numbers(16, bad={bad}), num_workers=workers))
            assert isinstance(error, OSError)
            assert samples == Samples((8, 9, 10, 11), 2, bad)
            assert "trainmend" not in "".join(traceback.format_exception(error))
    assert failure_of(loader(Numbers(4, bad={2}), batch_size=None))[1] == Samples((2,), 2, 2)


def check_no_sample_is_blamed_when_collating_raises():
    for workers in (0, 1):
        assert failure_of(loader(Numbers(8, odd={7}), num_workers=workers))[1] == Samples((4, 5, 6, 7), 1)


class Stuck(Numbers):
    def __init__(self):
        super().__init__(12)
        self.freed = multiprocessing.Event()

    def __getitem__(self, index):
        if index == 5:
            self.freed.wait()
        return super().__getitem__(index)


def check_another_thread_sees_the_batch_that_is_stuck():
    def look(dataset, seen):
        try:
            wait_until(lambda: len(seen) == 1 and post.samples() == Samples((4, 5, 6, 7), 1))
            seen.append("stuck")
        finally:
            dataset.freed.set()

    for workers in (0, 2):
        dataset, seen = Stuck(), []
        batches = iter(loader(dataset, num_workers=workers))
        threading.Thread(target=look, args=(dataset, seen)).start()
        for batch in batches:
            seen.append(held(batch)[0])
        assert seen == [0, "stuck", 4, 8]


class Telling(Numbers):
    def __getitem__(self, index):
        return np.array([vitals.is_worker, *vitals.fetching], "float32")


def check_whoever_loads_says_what():
    for workers in (0, 1):
        assert looped(loader(Telling(2), batch_size=2, num_workers=workers)) == [(workers, 0, 1) * 2]
        assert not vitals.is_worker
    wait_until(lambda: vitals.fetching is None)


class Slow(Numbers):
    def __getitem__(self, index):
        time.sleep(0.1)
        return super().__getitem__(index)


def check_waiting_is_counted_from_the_second_batch():
    before, batches = vitals.waited, iter(loader(Slow(3), batch_size=1))
    next(batches)
    assert vitals.waited == before
    start = time.perf_counter()
    looped(batches)
    least = 0 if IS_PADDLE else 0.2  # its reader thread may have run ahead
    assert least < vitals.waited - before <= time.perf_counter() - start


def check_an_epoch_is_a_whole_pass_that_trains():
    for batch in loader(Numbers(20)):
        train_on(batch)
        assert vitals.epoch_length is None
    assert vitals.epoch_length == 5
    looped(loader(Numbers(8)))
    batches = iter(loader(Numbers(40)))
    for _ in range(2):
        train_on(next(batches))
    assert vitals.epoch_length == 5


def check_an_epoch_ends_when_the_job_has_counted_it_out():
    batches = loader(Numbers(12))
    length, iterator = len(batches), iter(batches)
    for _ in range(length):
        train_on(next(iterator))
    assert vitals.epoch_length == 3


class Nesting(Numbers):
    def __getitem__(self, index):
        assert len(looped(loader(Numbers(8)))) == 2
        return super().__getitem__(index)


def check_a_loader_inside_a_data_set_is_not_counted():
    assert_follows(loader(Nesting(2), batch_size=2), 1)


def check_a_prefetcher_of_the_jobs_own_is_seen_through():
    def prefetched(batches):
        iterator = iter(batches)
        current = next(iterator)
        for following in iterator:
            yield current
            current = following
        yield current

    def prefetch_nothing(batches):
        yield from batches

    for wrapper in (prefetched, prefetch_nothing):
        for batch in wrapper(loader(Numbers(12))):
            train_on(batch)
            assert post.samples().indices == held(batch)


def check_a_thread_that_reads_ahead_neither_waits_nor_names_a_batch():
    train_on(next(iter(loader(Numbers(4)))))
    before, batches = vitals.waited, iter(loader(Numbers(12)))
    thread = threading.Thread(target=lambda: (next(batches), next(batches)))
    thread.start()
    thread.join()
    assert (vitals.waited, post.samples()) == (before, None)


def check_methods_look_as_they_did():
    kind = type(iter(loader(Numbers(1))))
    for method in (kind.__next__, io.DataLoader.__len__):
        assert list(inspect.signature(method).parameters) == ["self"]
        assert "trainmend" not in method.__module__


if __name__ == "__main__":
    run_checks(globals(), post)

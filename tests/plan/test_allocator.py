import random

import pytest
from plan.allocator_jobs import Job

from trainmend.memory.allocator import least_limit, replay
from trainmend.memory.allocator.settings import parse_settings
from trainmend.memory.recording import Recording
from trainmend.sizes import KIB, MIB

EXPANDABLE = "expandable_segments:True"


def job_of(*sizes):
    job = Job()
    return job, [job.take(size * MIB) for size in sizes]


def test_an_empty_recording_needs_nothing():
    result = replay(Recording(), 0)
    assert (result.peak_allocated, result.peak_reserved, result.failed_at) == (0, 0, None)
    assert least_limit(Recording()) == 0


@pytest.mark.parametrize(
    ("size", "allocated", "reserved"),
    [
        (0, 0, 0),
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a rest of 1 MiB is not split off
    ],
)
def test_rounding(size, allocated, reserved):
    job = Job()
    job.give(job.take(size))
    result = replay(job)
    assert (result.allocated, result.reserved) == ([allocated, 0], [reserved, reserved])


def test_neighbours_merge_but_segments_do_not():
    job, blocks = job_of(6, 6, 6)
    job.give(*blocks)
    job.take(18 * MIB)
    assert replay(job).peak_reserved == 20 * MIB
    job, blocks = job_of(16, 16)  # side by side in the driver's mapping
    job.give(*blocks)
    job.take(32 * MIB)
    assert replay(job).peak_reserved == 64 * MIB


def test_streams_share_nothing_until_the_limit():
    job, blocks = job_of(40)
    job.give(*blocks)
    job.take(40 * MIB, stream=1)
    assert replay(job).peak_reserved == 80 * MIB
    result = replay(job, 40 * MIB)
    assert (result.failed_at, result.retries, result.peak_reserved) == (None, 1, 40 * MIB)


def test_empty_cache_keeps_segments_in_use():
    job, (_, large) = job_of(2, 40)
    job.give(large)
    job.empty_cache()
    assert replay(job).reserved[-2:] == [60 * MIB, 20 * MIB]


def pinned_segment():
    job, blocks = job_of(200)
    job.give(*blocks)
    job.take(2 * MIB)
    job.take(200 * MIB)
    return job


def test_a_small_block_pins_a_large_segment():
    result = replay(pinned_segment(), 300 * MIB)
    assert (result.failed_at, len(result.allocated), result.peak_at) == (3, 3, 0)
    assert least_limit(pinned_segment()) == 400 * MIB


@pytest.mark.parametrize("settings", [EXPANDABLE, "max_split_size_mb:100"])
def test_settings_that_unpin_it(settings):
    job = pinned_segment()
    assert replay(job, 300 * MIB, settings).peak_reserved == 220 * MIB
    job.allocator_settings = settings
    assert replay(job, 300 * MIB).failed_at is None
    assert replay(job, 300 * MIB, "").failed_at == 3


def test_expandable_segments_unmap_holes():
    job, blocks = job_of(30, 100, 30)
    job.give(blocks[1])
    job.empty_cache()
    job.take(100 * MIB)
    assert replay(job, None, EXPANDABLE).reserved[-3:] == [160 * MIB, 80 * MIB, 160 * MIB]


def test_oversized_blocks_go_back_before_the_whole_cache():
    job, blocks = job_of(200, 30)
    job.give(*blocks)
    job.take(150 * MIB)
    result = replay(job, 300 * MIB, "max_split_size_mb:100")
    assert (result.retries, result.reserved[-1]) == (0, 180 * MIB)


def test_garbage_collection_frees_the_longest_idle():
    job, (old, recent) = job_of(100, 40)
    job.give(old)
    job.take(200 * MIB)
    job.give(recent)
    job.take(120 * MIB)
    assert replay(job, 1000 * MIB).reserved[-1] == 460 * MIB
    assert replay(job, 1000 * MIB, "garbage_collection_threshold:0.3").reserved[-1] == 360 * MIB


@pytest.mark.parametrize(
    ("divisions", "size", "rounded"),
    [
        ("4", 1200 * KIB, 1280 * KIB),
        ("4", MIB, MIB),
        ("1", 1200 * KIB, 1200 * KIB),
        ("[256:2, 512:4, >:8]", 65 * MIB, 96 * MIB),
        ("[256:2, 512:4, >:8]", 513 * MIB, 640 * MIB),
        ("[256:2, 512:4, >:8]", 2049 * MIB, 2304 * MIB),
    ],
)
def test_power_of_two_divisions(divisions, size, rounded):
    assert parse_settings(f"backend:native,roundup_power2_divisions:{divisions}").rounded(size) == rounded


def test_malformed_settings_are_passed_over():
    assert parse_settings("max_split_size_mb:lots,roundup_power2_divisions:[4],??") == parse_settings("")


def test_a_refused_workspace_gives_way_for_good():
    job, blocks = job_of(100)
    for _ in range(2):
        job.give(job.take(100 * MIB, fallbacks=(80 * MIB, 20 * MIB, 0)), *blocks)
        blocks = []
    result = replay(job, 150 * MIB)
    assert [level // MIB for level in result.allocated] == [100, 120, 100, 0, 20, 0]
    assert result.retries == 2
    assert replay(job, 100 * MIB).failed_at is None


@pytest.mark.parametrize(
    "settings",
    [
        "",
        EXPANDABLE,
        "max_split_size_mb:32",
        "roundup_power2_divisions:2",
        "garbage_collection_threshold:0.5",
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_random_requests_keep_the_books(settings, seed):
    draw, job, alive = random.Random(seed), Job(allocator_settings=settings), []
    for _ in range(500):
        if alive and draw.random() < 0.47:
            job.give(alive.pop(draw.randrange(len(alive))))
        else:
            alive.append(job.take(2 ** draw.uniform(0, 28), stream=draw.randrange(2)))
    job.give(*alive)
    job.empty_cache()
    for limit in None, least_limit(job):
        result = replay(job, limit)
        assert result.failed_at is None
        assert all(used <= held for used, held in zip(result.allocated, result.reserved, strict=True))
        assert max(result.reserved) <= result.peak_reserved <= (limit or result.peak_reserved)
        assert result.allocated[result.peak_at] == result.peak_allocated
        assert result.allocated[-1] == result.reserved[-1] == 0

from dataclasses import replace

import pytest
from plan.allocator_jobs import Job, card_with, chain

from trainmend.forecast.batches import at_batch, largest_batch
from trainmend.forecast.fitting import judge
from trainmend.memory.allocator import replay
from trainmend.sizes import GIB, KIB, MIB


def test_only_what_is_per_sample_scales():
    job = Job(batch_size=8)
    job.take(800, shape=(8, 25))
    job.take(800, shape=(8, 25), per_sample=True, fallbacks=(80, 0))
    fixed, scaled = at_batch(job, 2).blocks
    assert (fixed, scaled.size, scaled.shape, scaled.fallbacks) == (job.blocks[0], 200, (2, 25), (20, 0))
    assert job.blocks[1].size == 800
    assert replay(at_batch(chain(32), 5)) == replay(chain(5))


@pytest.mark.parametrize("recorded", [1, 32, 1000])
@pytest.mark.parametrize("room", [GIB, 3 * GIB, 20 * GIB])
def test_the_largest_batch_fits_and_a_larger_does_not(recorded, room):
    card = card_with(room)
    batch = largest_batch(chain(recorded), card)
    assert judge(chain(batch), card).fits
    assert not judge(chain(int(batch * 1.02) + 1), card).fits


def test_not_even_one_sample():
    assert largest_batch(chain(weight=100 * MIB), card_with(GIB)) == 0
    assert (
        largest_batch(chain(sample=100 * MIB), card_with(GIB), lambda batch: chain(batch, sample=100 * MIB))
        == 0
    )


def test_no_telling():
    job = chain()
    assert largest_batch(replace(job, batch_size=None), card_with(GIB)) is None
    fixed = [replace(block, per_sample=False) for block in job.blocks]
    assert largest_batch(replace(job, blocks=fixed), card_with(GIB)) is None


@pytest.mark.parametrize("recorded", [8, 64, 2048])
@pytest.mark.parametrize(("pair", "most_reruns"), [(0, 1), (4 * KIB, 3), (64 * KIB, 3)])
def test_reruns_catch_what_grows_faster_than_the_batch(recorded, pair, most_reruns):
    card, asked = card_with(8 * GIB), []

    def rerun(batch):
        asked.append(batch)
        return chain(batch, pair=pair)

    batch = largest_batch(chain(recorded, pair=pair), card, rerun)
    assert 1 <= len(asked) <= most_reruns
    assert judge(chain(batch, pair=pair), card).fits
    assert not judge(chain(int(batch * 1.05) + 1, pair=pair), card).fits


@pytest.mark.parametrize("rerun", [lambda batch: None, lambda batch: chain(min(batch, 40))])
def test_a_rerun_that_tells_nothing_leaves_the_estimate(rerun):
    assert largest_batch(chain(), card_with(8 * GIB), rerun) == largest_batch(chain(), card_with(8 * GIB))

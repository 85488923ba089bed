"""`--skip-bad-batches` on two ranks, in either framework."""

from lookout.loading_kit import IS_PADDLE, Numbers, Stream, framework, held, loader, looped, post
from lookout.loading_runner import run_checks

distributed, nn = framework.distributed, framework.nn


def gathered(tensor):
    parts = [] if IS_PADDLE else [framework.empty_like(tensor) for _ in range(2)]
    distributed.all_gather(parts, tensor)
    return [part.reshape([-1]).tolist() for part in parts]


def sharded(dataset, **options):
    """This rank's half of the samples, in order."""
    mine = list(range(distributed.get_rank(), len(dataset), 2))
    return loader(dataset, batch_sampler=[mine[at : at + 3] for at in range(0, len(mine), 3)], **options)


def train(batches, accumulate=1):
    layers = nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, 1))
    if IS_PADDLE:
        model, optimizer = framework.DataParallel(layers), framework.optimizer.SGD(1e-3, layers.parameters())
    else:
        model, optimizer = (
            nn.parallel.DistributedDataParallel(layers),
            framework.optim.SGD(layers.parameters()),
        )
    steps = 0
    for steps, batch in enumerate(batches, 1):
        gathered(batch.mean(0))  # as SyncBatchNorm does, which needs a GPU
        if steps % accumulate:
            with model.no_sync():
                model(batch).mean().backward()
        else:
            model(batch).mean().backward()
            optimizer.step()
            (optimizer.clear_grad if IS_PADDLE else optimizer.zero_grad)()
    mine, theirs = gathered(layers[0].weight.detach())
    assert mine == theirs
    return steps


def check_a_bad_first_or_last_batch():
    post.skip_bad_batches = 6
    for workers in (0, 2):
        assert train(sharded(Numbers(22, bad={0, 20, 9}), num_workers=workers), accumulate=2) == 4
    expected = [9] if distributed.get_rank() else [0, 20]
    assert [skipped.samples.failed for skipped in post.skipped] == expected * 2


def check_batches_that_cannot_be_mended():
    post.skip_bad_batches = 3
    assert train(sharded(Numbers(20, bad={0, 2, 4, 18}, odd={8}), num_workers=1)) == 4
    assert [skipped.action for skipped in post.skipped] == (
        [] if distributed.get_rank() else ["replaced"] * 3
    )


def check_validation_that_gathers():
    post.skip_bad_batches = 2
    rounds = [gathered(batch) for batch in sharded(Numbers(8, bad={3, 7}))]
    assert rounds == [[[0, 2, 4], [1, 1, 5]], [[6], [1]]]


def check_a_loader_that_one_rank_uses():
    post.skip_bad_batches = 1
    if distributed.get_rank() == 0:
        assert looped(loader(Numbers(8, bad={7}))) == [(0, 1, 2, 3), (4, 5, 6, 6)]
    assert train(sharded(Numbers(12))) == 2


def check_a_stream_that_cannot_be_collated():
    post.skip_bad_batches = 2
    assert train(loader(Stream(Numbers(12, odd={0, 11} if distributed.get_rank() else ())))) == 3


def check_accelerates_shards_and_dispatcher():
    from accelerate import Accelerator
    from accelerate.data_loader import prepare_data_loader

    post.skip_bad_batches, accelerator, rank = 2, Accelerator(cpu=True), distributed.get_rank()
    for dispatch in (False, True):
        batches = loader(Numbers(24, bad={5}))
        firsts = []
        for batch in prepare_data_loader(
            batches, accelerator.device, put_on_device=True, dispatch_batches=dispatch
        ):
            assert (dispatch and rank) or post.samples().indices == held(batch)
            firsts += accelerator.gather(batch)[::4].flatten().tolist()
        assert firsts == [0, 4, 8, 12, 16, 20]
    assert len(post.skipped) == 1


if __name__ == "__main__":
    if IS_PADDLE:
        del check_accelerates_shards_and_dispatcher
        distributed.init_parallel_env()
    else:
        distributed.init_process_group("gloo")
    run_checks(globals(), post)
    distributed.barrier()

"""Scripts run dry as they are, and the recording shows what they would have taken."""

import pytest
from plan import idioms
from plan.recordings import plan_for

from trainmend.cards import card_named
from trainmend.dry.orders import Job
from trainmend.forecast.peak import peak_of
from trainmend.memory.allocator import replay
from trainmend.memory.recording import Begin, Variant
from trainmend.sizes import GIB, MIB


def breakdown(recording):
    return peak_of(recording, replay(recording)).breakdown


def peak(recording):
    return replay(recording).peak_allocated


@pytest.mark.parametrize("name", idioms.IDIOMS)
def test_an_idiom_trains_dry(dry_runs, name):
    dry_runs.job = Job((idioms.__file__, name))
    seen = dry_runs.first().coverage
    assert (seen.ending, seen.reason, seen.steps) == ("finished", "", 4)


def test_state_is_told_apart_by_kind(dry):
    recording = dry("""
        model = nn.Linear(4096, 4096, bias=False).cuda()
        train(model, lambda: model(R(2, 4096)).sum(), torch.optim.Adam(model.parameters(), fused=True))
    """)
    shares = breakdown(recording)
    assert shares["parameters"] == shares["gradients"] == 64 * MIB
    assert shares["optimizer"] == pytest.approx(128 * MIB, abs=1024)


def test_autocast_and_a_scaler_choose_half_precision(dry):
    recording = dry("""
        model = nn.Linear(64, 64).cuda()
        optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler()
        assert scaler.is_enabled()
        for _ in range(3):
            with torch.autocast("cuda"):
                scores = model(R(8, 64))
                assert (scores.dtype, scores.softmax(1).dtype) == (torch.float16, torch.float32)
            scaler.scale(scores.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    """)
    assert recording.mixed_precision
    assert recording.coverage.steps == 3


def test_an_averaged_copy_and_a_second_optimizer_count(dry):
    script = """
        model, critic = (nn.Linear(2048, 2048, bias=False).cuda() for _ in range(2))
        average = copy.deepcopy(model) if {} else None
        optimizers = [torch.optim.SGD(each.parameters(), momentum=0.9) for each in (model, critic)]
        for step in range(10**6):
            critic(model(R(2, 2048))).sum().backward()
            for optimizer in optimizers[: 1 + (step % 4 == 3)]:
                optimizer.step()
    """
    plain, averaged = dry(script.format(False)), dry(script.format(True))
    assert peak(averaged) - peak(plain) == 16 * MIB
    assert breakdown(plain)["optimizer"] == 32 * MIB


def test_a_side_stream_has_its_own_pool(dry):
    recording = dry("""
        model, stream, event = nn.Linear(64, 64).cuda(), torch.cuda.Stream(), torch.cuda.Event(True)
        def loss():
            with torch.cuda.stream(stream):
                x = torch.randn(8, 64).pin_memory().cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            x.record_stream(torch.cuda.current_stream())
            event.record()
            assert event.elapsed_time(event) > 0
            return model(x).sum()
        train(model, loss)
    """)
    assert {block.shape for block in recording.blocks if block.stream} == {(8, 64)}


def test_a_mask_of_real_labels_selects_truly_and_has_a_bound(dry, dry_runs):
    recording = dry("""
        model, labels = nn.Linear(64, 64).cuda(), (torch.arange(8000) % 10).cuda()
        train(model, lambda: model(R(8000, 64))[labels == 3].sum())
    """)
    (guess,) = recording.guesses
    assert (guess.assumed, guess.most) == (800, 8000)
    assert guess.line.file.endswith("train.py")
    worst = dry_runs.again(Variant(worst_case=True))
    assert [each.assumed for each in worst.guesses] == [8000]


LOOP = """
    model = nn.Linear(64, 1024).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    training = DataLoader(torch.zeros(10**5, 64), 32, num_workers=2, pin_memory=True, persistent_workers=True)
    for epoch in range(1000):
        for x in training:
            loss = model(x.cuda()).sum()
            assert math.isfinite(loss.item())
            loss.backward()
            optimizer.step()
        kept = {start}
        with torch.no_grad():
            for x in DataLoader(torch.zeros(256 * 1000, 64), 256):
                scores = model.eval()(x.cuda())
                {each}
        {end}
        del kept
        model.train()
"""


def test_loaders_are_shortened_so_that_validation_runs(dry):
    recording = dry(LOOP.format(start="None", each="", end=""))
    seen = recording.coverage
    assert seen.ending == "enough"
    assert seen.shortened_loaders
    assert recording.batch_size == 32
    phases = [event.phase for event in recording.events if type(event) is Begin]
    assert "forward" in phases[phases.index("validation") :]
    assert peak(recording) < 100 * MIB


@pytest.mark.parametrize(
    ("start", "each", "end", "copies"),
    [
        ("[]", "kept.append(scores)", "", 1),
        ("[]", "kept.append(scores)", "torch.cat(kept)", 2),
        ("R(0, 1024)", "kept = torch.cat([kept, scores])", "", 2),
    ],
)
def test_what_validation_keeps_is_counted_for_the_batches_skipped(dry, start, each, end, copies):
    recording = dry(LOOP.format(start=start, each=each, end=end))
    assert peak(recording) == pytest.approx(copies * 1000 * MIB + 65 * MIB, rel=0.03)


def test_long_accumulation_is_cut_short(dry):
    recording = dry("""
        model = nn.Linear(1024, 1024, bias=False).cuda()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        while True:
            for _ in range(500):
                model(R(2, 1024)).sum().backward()
            optimizer.step()
    """)
    assert recording.coverage.forced_update
    assert breakdown(recording)["optimizer"] == 4 * MIB


def test_the_whole_history_of_lbfgs_counts(dry):
    recording = dry("""
        model = nn.Linear(1024, 1024, bias=False).cuda()
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=10**5, history_size=50)
        def closure():
            loss = model(R(2, 1024)).sum()
            loss.backward()
            return loss
        for _ in range(9):
            optimizer.step(closure)
    """)
    assert recording.coverage.steps >= 2
    assert breakdown(recording)["optimizer"] == pytest.approx(100 * 4 * MIB, rel=0.06)


def test_huge_models_and_results_take_no_host_memory(dry):
    pytest.importorskip("resource")
    recording = dry("""
        import resource, sys
        model = nn.Sequential(*[nn.Linear(16384, 16384) for _ in range(64)]).cuda()
        train(model, lambda: model(R(8, 16384)).sum())
        assert model(R(65536, 16384)).detach().cpu().numpy().shape == (65536, 16384)
        assert resource.getrusage(0).ru_maxrss * (1 if sys.platform == "darwin" else 1024) < 2e9
    """)
    assert breakdown(recording)["parameters"] == pytest.approx(64 * GIB, rel=0.001)


def test_large_zeros_and_ones_are_read_truly(dry):
    recording = dry("""
        assert not torch.zeros(1 << 24).numpy().any() and torch.ones(1 << 24).numpy().all()
        model = nn.Linear(8, 8).cuda()
        train(model, lambda: model(R(2, 8)).sum())
    """)
    assert recording.coverage.steps == 4


def test_trials_of_kernels_raise_the_peak_but_not_the_need(dry):
    script = """
        torch.backends.cudnn.benchmark = {}
        model = nn.Conv2d(128, 128, 3, padding=1).cuda()
        train(model, lambda: model(R(64, 128, 28, 28)).sum())
    """
    plain, tuned = (plan_for(dry(script.format(flag)), card_named("h200")) for flag in (False, True))
    assert tuned.peak_allocated > 1.5 * plain.peak_allocated
    assert sum(tuned.breakdown.values()) == tuned.peak_allocated
    assert tuned.needed == pytest.approx(plain.needed, rel=0.05)


def test_the_bound_takes_all_values_as_distinct(dry, dry_runs):
    recording = dry("""
        model, labels = nn.Embedding(1000, 64).cuda(), (torch.arange(1000) % 10).cuda()
        train(model, lambda: model(labels.unique()).sum())
    """)
    worst = dry_runs.again(Variant(worst_case=True))
    assert [each.guesses[0].assumed for each in (recording, worst)] == [10, 1000]

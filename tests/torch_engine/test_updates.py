"""Thinned updates give the plain run's bits, whatever the optimizer and whoever calls it."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from squeezing import DEVICES, bits
from torch.optim.optimizer import register_optimizer_step_pre_hook

from trainmend.frameworks.torch.updates import pieces, stepping, store, thinned, thinning
from trainmend.frameworks.torch.updates.slices import GRAIN, cuts

SHAPES = [(7,), (), (331, 517), (33, 65), (0, 3), (129, 31), (3, 5, 7, 9)]
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "fused": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"foreach": True}),
    ("AdamW", {}),
    ("AdamW", {"fused": True}),
    ("Adadelta", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adamax", {}),
    ("ASGD", {"t0": 1}),
    ("NAdam", {}),
    ("RAdam", {}),
    ("RMSprop", {"momentum": 0.9, "centered": True}),
    ("Rprop", {}),
    ("Adafactor", {}),
]


class CopyingStore(store.Store):
    """Works as a GPU's store does: on copies, which reach home only later."""

    away = True

    def __init__(self, device):
        super().__init__(device)
        self.homes, self.leaving = [], []

    def holds(self, tensor):
        return any(tensor.untyped_storage() is home for home in self.homes)

    def fetch(self, homes):
        values = [home.clone() for home in homes]
        return lambda: values

    def put(self, pairs):
        self.settle()
        self.leaving = pairs

    def settle(self):
        super().put(self.leaving)
        self.leaving = []

    def _allocate(self, like):
        home = torch.full_like(like, float("nan"))
        self.homes.append(home.untyped_storage())
        return home


@pytest.fixture(autouse=True)
def stepped(monkeypatch):
    """Makes pieces small, and notes the bytes of weights in each."""
    sizes, real = [], stepping.step_double

    def step_double(optimizer, groups, state):
        sizes.append(sum(weight.nbytes for weight in groups[0]["params"]))
        return real(optimizer, groups, state)

    monkeypatch.setattr(stepping, "step_double", step_double)
    monkeypatch.setattr(pieces, "PIECE_BYTES", {"cpu": 4 * GRAIN, "cuda": 4 * GRAIN})
    monkeypatch.setattr(store, "SMALLEST", 1024)
    return sizes


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that wait for each other over tiny tensors are slow on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["pieces", "host", "copies"])
def relief(request, monkeypatch):
    if request.param == "copies":
        real = thinning.store_for
        monkeypatch.setattr(thinning, "store_for", lambda *args: CopyingStore(real(*args).device))
    return "pieces" if request.param == "pieces" else "host"


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.empty(0, device=request.param).device


def make_weights(device, shapes=SHAPES, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape, dtype=dtype, device=device)) for shape in shapes]


def draw_gradients(weights):
    for weight in weights:
        weight.grad = torch.empty_like(weight).copy_(torch.randn_like(weight))


def train(optimizer, steps=3):
    for _ in range(steps):
        draw_gradients([weight for group in optimizer.param_groups for weight in group["params"]])
        optimizer.step()
    return optimizer


def everything(value):
    if isinstance(value, torch.optim.Optimizer):
        weights = [(weight, weight.grad) for group in value.param_groups for weight in group["params"]]
        return everything([weights, value.state_dict()])
    if isinstance(value, torch.Tensor):
        return bits(value), None if value.is_sparse else value.stride()
    if isinstance(value, dict):
        return everything(list(value.items()))
    return [everything(item) for item in value] if isinstance(value, list | tuple) else value


def assert_same(job, device, relief):
    expected, faults = everything(job()), []
    with thinned(device, relief, faults.append):
        same = everything(job()) == expected
    assert same
    assert faults == []


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_every_stock_optimizer_is_exact(name, options, device, relief, stepped):
    def job():
        weights = make_weights(device, [shape for shape in SHAPES if name != "Adafactor" or 0 not in shape])
        groups = [{"params": weights[:4]}, {"params": weights[4:], "lr": 0.03}]
        return train(getattr(torch.optim, name)(groups, lr=0.01, **options))

    assert_same(job, device, relief)
    assert stepped or (options.get("fused") and relief == "pieces")
    assert name == "Adafactor" or max(stepped, default=0) <= 4 * GRAIN


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="Muon came with PyTorch 2.9")
def test_a_weight_is_not_sliced_unless_its_update_is_elementwise(device, relief, stepped):
    shapes = [(9, 5001), (17, 33)]
    assert_same(lambda: train(torch.optim.Muon(make_weights(device, shapes)), 2), device, relief)
    assert max(stepped) == 4 * 9 * 5001


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "options"), [OPTIMIZERS[index] for index in (1, 4, 7)], ids=str)
def test_slices_round_as_the_whole_weight_does(name, options, dtype, threads, device, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", {device.type: 3 * GRAIN * dtype.itemsize})
    torch.set_num_threads(threads)

    def job():
        weights = make_weights(device, [(7 * GRAIN + 61,)], dtype)
        return train(getattr(torch.optim, name)(weights, lr=0.37, **options), 2)

    assert_same(job, device, "host")


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
@pytest.mark.parametrize("count", [GRAIN + 1, 5 * GRAIN, 1_000_003, 131_072_017])
def test_cuts_leave_the_same_elements_to_scalar_code(count, threads):
    def scalar(start, stop):
        run = -(-(stop - start) // min(threads, -(-(stop - start) // GRAIN)))
        runs = [(at, min(stop, at + run)) for at in range(start, stop, run)]
        return {index for at, end in runs for index in range(end - (end - at) % 64, end)}

    spans = list(cuts(count, 10 * GRAIN + 5, threads))
    assert [0, *(span.stop for span in spans)] == [*(span.start for span in spans), count]
    assert max(span.stop - span.start for span in spans) <= 10 * GRAIN
    assert set().union(*(scalar(span.start, span.stop) for span in spans)) == scalar(0, count)


def test_fused_sgd_in_half_precision_on_the_cpu_is_left_whole(stepped):
    weights = make_weights("cpu", [(8 * GRAIN + 61,)], torch.bfloat16)
    with thinned(weights[0].device, "host", pytest.fail):
        train(torch.optim.SGD(weights, lr=0.1, fused=True), 1)
    assert not stepped


def test_odd_layouts_and_types(device, relief):
    def job():
        image, wide, other = make_weights(device, [(33, 17, 9, 9), (301, 602), (301, 301)])
        image.data = image.data.contiguous(memory_format=torch.channels_last)
        wide.data = wide.data[:, ::2]
        optimizer = torch.optim.Adam([image, wide, other, *make_weights(device, [(40_001,)], torch.cfloat)])
        train(optimizer, 2)
        other.grad = other.grad.t()
        optimizer.step()
        return optimizer

    assert_same(job, device, relief)


@pytest.mark.parametrize(("name", "options"), [OPTIMIZERS[index] for index in (1, 2, 6)], ids=str)
def test_weights_that_have_a_gradient_only_now_and_then(name, options, device, relief):
    def job():
        weights = make_weights(device)
        optimizer = getattr(torch.optim, name)(weights, lr=0.1, **options)
        for some in ([], weights[:3], weights[1:5], weights[3:5]):
            optimizer.zero_grad()
            draw_gradients(some)
            optimizer.step()
        return optimizer

    assert_same(job, device, relief)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("Adagrad", {})])
def test_sparse_gradients_among_dense_ones(name, options, foreach, device, relief):
    def job():
        table, *rest = make_weights(device, [(5000, 16), *SHAPES])
        optimizer = getattr(torch.optim, name)([table, *rest], lr=0.1, foreach=foreach, **options)
        for _ in range(3):
            optimizer.zero_grad()
            draw_gradients(rest)
            rows = torch.randperm(5000, device=device)[:9]
            torch.nn.functional.embedding(rows, table, sparse=True).square().sum().backward()
            optimizer.step()
        return optimizer

    assert_same(job, device, relief)


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(("fused", "clip"), [(None, True), (True, True), (True, False)])
def test_scaler_clipping_and_a_scheduled_tensor_rate(fused, clip, device, relief):
    def job():
        weights = make_weights(device)
        optimizer = torch.optim.AdamW(weights, lr=torch.tensor(0.01), fused=fused)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        scaler = torch.amp.GradScaler(device.type, init_scale=96.0)
        for factor in (float("inf"), 1.0, float("inf"), 1.0):
            optimizer.zero_grad()
            scaler.scale(factor * sum(weight.square().sum() for weight in weights)).backward()
            if clip:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        return optimizer, scaler.state_dict()

    assert_same(job, device, relief)


@pytest.mark.parametrize("entered_in", ["hook", "closure"])
def test_it_applies_to_the_step_that_it_is_entered_in(entered_in, device, relief, stepped):
    def job(relief):
        weights, seen = make_weights(device), []
        optimizer = torch.optim.Adam(weights)
        torch.optim.lr_scheduler.StepLR(optimizer, 1)
        optimizer.register_step_pre_hook(lambda it, args, _: seen.append(("pre", everything(it), len(args))))
        optimizer.register_step_post_hook(
            lambda it, args, _: seen.append(("post", everything(it), len(args)))
        )

        def enter(place):
            if place == entered_in:
                stack.enter_context(thinned(device, relief, seen.append))

        def closure():
            seen.append("closure")
            draw_gradients(weights)
            enter("closure")
            return 42

        with contextlib.ExitStack() as stack, register_optimizer_step_pre_hook(lambda *_: enter("hook")):
            seen.append(optimizer.step(closure))
        return seen

    same = job(relief) == job("none")
    assert same
    assert len(stepped) > 1


def test_a_subclass_is_thinned_only_if_it_keeps_the_stock_step(device, relief, stepped):
    class Own(torch.optim.Adam):
        def step(self):
            return super().step()

    class Renamed(torch.optim.Adam):
        pass

    def lbfgs():
        optimizer = torch.optim.LBFGS(weights := make_weights(device), max_iter=2)
        optimizer.step(lambda: draw_gradients(weights) or 1.0)
        return weights

    assert_same(lbfgs, device, relief)
    assert_same(lambda: train(Own(make_weights(device))), device, relief)
    assert not stepped
    assert_same(lambda: train(Renamed(make_weights(device))), device, relief)
    assert stepped


def test_saving_loading_and_copying(device, relief):
    def job():
        optimizer = train(torch.optim.Adam(make_weights(device)))
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        pickled = pickle.dumps(optimizer)
        assert b"trainmend" not in pickled + file.getvalue()
        copies = [train(copy.deepcopy(optimizer)), train(pickle.loads(pickled))]
        train(optimizer).load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        return train(optimizer), copies

    assert_same(job, device, relief)


def test_opening_and_closing_in_the_middle_of_training(device, relief):
    def job(relief):
        optimizer = train(torch.optim.AdamW(make_weights(device)))
        classes = [torch.optim.Optimizer, torch.optim.Adam, torch.optim.AdamW]
        before = [dict(vars(kind)) for kind in classes], set(vars(optimizer))
        with thinned(device, relief, pytest.fail):
            train(optimizer)
        assert ([dict(vars(kind)) for kind in classes], set(vars(optimizer))) == before
        return everything(train(optimizer))

    same = job(relief) == job("none")
    assert same


def test_a_fault_before_any_change_is_told_once_and_the_update_is_plain(device, relief, monkeypatch):
    expected, faults = everything(train(torch.optim.Adam(make_weights(device)), 4)), []
    with thinned(device, relief, faults.append):
        optimizer = train(torch.optim.Adam(make_weights(device)), 2)
        monkeypatch.setattr(stepping, "_as_weight", lambda part: 1 / 0)
        same = everything(train(optimizer, 2)) == expected
    assert same
    assert faults == ["ZeroDivisionError: division by zero"]


def test_a_fault_in_the_middle_of_an_update_is_raised(device, monkeypatch):
    monkeypatch.setattr(store.Store, "put", lambda *_: 1 / 0)
    with thinned(device, "pieces", pytest.fail), pytest.raises(ZeroDivisionError):
        train(torch.optim.Adam(make_weights(device)))


def test_a_compiled_step_is_left_to_the_compiler(device):
    def job():
        optimizer = torch.optim.SGD(weights := make_weights(device), lr=0.1, momentum=0.9)
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(3):
            draw_gradients(weights)
            step()
        torch.compiler.reset()
        return everything(optimizer)

    faults = []
    with thinned(device, "host", faults.append):
        actual = job()
    same = actual == job()
    assert same
    assert faults == ["the optimizer's step is compiled"]

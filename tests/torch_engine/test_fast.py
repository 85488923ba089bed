"""`--fast`: the layout must go unnoticed, and a compiled block must be one more operator to the engine."""

import contextlib
import copy
import io
from collections import Counter
from unittest import mock

import pytest
import torch
from squeezing import DEVICES, assert_exact, bits, outcome, squeezed
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from trainmend.frameworks.torch.fast import Fast, backend, blocks, layout, trials

pytestmark = pytest.mark.usefixtures("deterministic")
on_each_device = pytest.mark.parametrize("device", DEVICES)
compiling = pytest.mark.skipif(not trials.COMPILES, reason="too old to compile under a dispatch mode")
STEPS_TO_SETTLE = 11  # four for the layout, one to look, one to compile and five to race


@contextlib.contextmanager
def fast(ratio=0.5, pays=True, compiles=True):
    """Wires `Fast` in, and decides in place of the clock. Yields it with its `events`."""
    if compiles and not trials.COMPILES:
        pytest.skip("this PyTorch is too old to compile under a dispatch mode")
    events, depth, real = [], [], nn.Module._call_impl
    with (
        mock.patch.object(layout._Choice, "ratio", return_value=ratio),
        mock.patch.multiple(trials, PAYS=1e9 if pays else 0, _SECONDS_PER_PASS=1e9, COMPILES=compiles),
    ):
        tuner = Fast(lambda *event: events.append(event), lambda size: events.append(("room", size)))
        tuner.events = events

        def call(module, *args, **kwargs):
            if torch.compiler.is_dynamo_compiling():
                return real(module, *args, **kwargs)
            depth.append(module)
            try:
                return tuner.call(module, real, args, kwargs, len(depth) == 1)
            finally:
                depth.pop()

        with mock.patch.object(nn.Module, "_call_impl", call), contextlib.closing(tuner):
            yield tuner


def told(tuner, name):
    return [values for event, values in tuner.events if event == name]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def kernels():
    """Counts the runs of compiled graphs, by their operator."""
    runs, real = Counter(), backend.as_operator

    def counting(name, run, outputs):
        return real(name, lambda inputs: (runs.update([name]), run(inputs))[1], outputs)

    with mock.patch.object(backend, "as_operator", counting):
        yield runs


@pytest.fixture
def no_kernels():
    """Runs each graph through the interpreter, where only the decisions around it are under test."""
    with mock.patch.object(
        backend.compile_fx, "compile_fx_inner", side_effect=lambda graph, *_, **__: lambda args: graph(*args)
    ) as inner:
        yield inner


def train(model, tuner=None, steps=STEPS_TO_SETTLE, shape=(4, 8), loss=None):
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in range(steps):
        data = torch.randn(
            shape(step) if callable(shape) else shape, generator=torch.Generator().manual_seed(step)
        ).to(device)
        optimizer.zero_grad()
        (loss(model, data) if loss else model(data).square().mean()).backward()
        if tuner:
            tuner.pass_ended()
        optimizer.step()
    return list(model.state_dict().values())


def assert_trains_alike(model, options=None, **how):
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    expected = train(twin, **how)
    torch.manual_seed(1)
    with fast(**options or {}) as tuner:
        torch.testing.assert_close(train(model, tuner, **how), expected, rtol=2e-3, atol=2e-3)
    return tuner


class Convolutional(nn.Module):
    def __init__(self, head=lambda features: features, rank=2):
        super().__init__()
        convolution = getattr(nn, f"Conv{rank}d")
        self.first, self.second, self.head = convolution(1, 4, 3), convolution(4, 4, 3), head

    def forward(self, image):
        # On a GPU, only half precision runs channels-last.
        with torch.autocast("cuda", enabled=image.is_cuda):
            features = self.second(self.first(image).relu()).float()
        self.strides = features.stride()
        return self.head(features)


IMAGES = {"shape": (2, 1, 8, 8), "steps": 5}


@on_each_device
@pytest.mark.parametrize(("rank", "name"), [(2, "channels_last"), (3, "channels_last_3d")])
def test_only_activations_change_their_layout(device, rank, name):
    def loss(model, image):
        output = model(image)
        assert output.is_contiguous()
        return output.square().mean()

    model = Convolutional(rank=rank).to(device)
    tuner = assert_trains_alike(model, shape=(2, 1, *[8] * rank), steps=5, loss=loss)
    assert model.strides[1] == 1
    assert [values["layout"] for values in told(tuner, "layout")] == [name]
    assert all(weight.is_contiguous() and weight.grad.is_contiguous() for weight in model.parameters())


def test_a_slower_layout_is_not_taken():
    model = Convolutional()
    assert not told(assert_trains_alike(model, {"ratio": 1.5}, **IMAGES), "layout")
    assert model.strides[-1] == 1


def written_through_the_view(features):
    features.view(2, -1)[:, ::3] = 0
    return features


def written_under_the_view(features):
    flat = features.view(2, -1)
    features.mul_(2)
    return flat


HEADS = {
    "flattened": lambda features: features.view(2, -1),
    "saved": lambda features: features.relu().view(2, -1),
    "sliced": lambda features: features[:, :2].view(2, -1),
    "view_as": lambda features: features.view_as(features.new_empty(2, 64)),
    "written through": written_through_the_view,
    "written under": written_under_the_view,
}


@on_each_device
@pytest.mark.parametrize("engine", [contextlib.nullcontext, squeezed])
@pytest.mark.parametrize("head", HEADS)
def test_views_of_a_feature_map_work(device, engine, head):
    with engine():
        assert told(assert_trains_alike(Convolutional(HEADS[head]).to(device), **IMAGES), "layout")


@on_each_device
def test_a_write_that_cannot_be_passed_on_is_an_error(device):
    def head(features):
        features[:, :2].view(2, -1).zero_()
        return features

    with fast() as tuner, pytest.raises(RuntimeError, match="without --fast"):
        train(Convolutional(head).to(device), tuner, **IMAGES)


class Residual(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4)
        self.dropout = nn.Dropout(rate)

    def forward(self, image):
        return image + self.dropout(self.norm(self.convolution(image)).tanh())


def residual(device, rate):
    return nn.Sequential(nn.Conv2d(1, 4, 3), Residual(rate), Residual(rate), Residual(rate)).to(device)


@on_each_device
def test_compiled_blocks_replay_exactly(device, kernels):
    runs = []

    def job():
        model = residual(device, 0.3)
        kernels.clear()
        with fast() as tuner:
            state = train(model, tuner, steps=STEPS_TO_SETTLE + 2, shape=(2, 1, 8, 8))
        assert model[1].norm.num_batches_tracked == STEPS_TO_SETTLE + 2
        runs.append(kernels.copy())
        return state

    assert_exact(job)
    plain, dropped = runs
    assert plain["random_region"] == plain["region_backward"] == dropped["region_backward"] > 0
    assert dropped["random_region"] > plain["random_region"]


@on_each_device
def test_a_region_that_takes_pointers_to_its_inputs_leaves_them_droppable(device):
    def launch(inputs):
        assert inputs[0].data_ptr()
        return [inputs[0] * 2]

    weight = torch.randn(64, 64, device=device, requires_grad=True)
    region = backend.as_operator("region", launch, [weight])
    with squeezed() as heard:
        hidden = weight.sin().sin()
        loss = hidden.cos().sum()
        region([hidden.detach()])
        assert heard.engine.session.keeper.tape.has(hidden.untyped_storage())
        loss.backward()


@on_each_device
def test_compiled_blocks_train_like_eager_ones_and_leave_no_trace(device, kernels):
    model = residual(device, 0.0)
    pristine = [set(vars(part)) for part in (*model.modules(), *model.parameters(), *model.buffers())]
    before = nn.Module._call_impl, torch.Tensor.view, torch._dynamo.config.get_config_copy()
    tuner = assert_trains_alike(model, shape=(2, 1, 8, 8))
    assert told(tuner, "compiling") == [{"block": "Residual", "number": 1, "total": 1}]
    assert [values["blocks"] for values in told(tuner, "compiled")] == [3]
    assert kernels["region"]
    assert [set(vars(part)) for part in (*model.modules(), *model.parameters(), *model.buffers())] == pristine
    assert (nn.Module._call_impl, torch.Tensor.view, torch._dynamo.config.get_config_copy()) == before
    torch.save(model.state_dict(keep_vars=True), saved := io.BytesIO())
    assert b"trainmend" not in saved.getvalue()


class Auditor(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace != "trainmend":
            return func(*args, **kwargs or {})
        inputs, graph = args
        before, outputs = list(map(bits, inputs)), func(*args)
        assert list(map(bits, inputs)) == before
        assert not {tensor.untyped_storage() for tensor in inputs} & {
            out.untyped_storage() for out in outputs
        }
        foreseen = func([tensor.to("meta") for tensor in inputs], graph)
        assert [(out.shape, out.dtype) for out in foreseen] == [(out.shape, out.dtype) for out in outputs]
        self.seen.add(func.name())
        return outputs


@on_each_device
def test_regions_are_pure_and_foreseeable_under_a_mode_that_comes_later(device):
    model = residual(device, 0.0)
    with fast() as tuner:
        train(model, tuner, shape=(2, 1, 8, 8))
        assert tuner.settled
        with Auditor() as auditor:
            train(model, tuner, steps=1, shape=(2, 1, 8, 8))
    assert auditor.seen == {"trainmend::region", "trainmend::region_backward"}


class Block(nn.Module):
    def __init__(self, width=8, effect=None):
        super().__init__()
        self.up, self.down = nn.Linear(8, width), nn.Linear(width, 8)
        self.effect, self.calls, self.log = effect, 0, []

    def forward(self, data):
        if self.effect:
            self.effect(self)
        return data + self.down(self.up(data).tanh())


def stack(device, widths=(8, 8), effect=None):
    return nn.Sequential(nn.Linear(8, 8), *(Block(width, effect) for width in widths)).to(device)


def reason(tuner):
    (values,) = told(tuner, "gave-up")
    return values["reason"]


def test_blocks_are_the_repeated_parts_and_not_their_stacks():
    inner = [Block() for _ in range(4)]
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(*inner[:2]), nn.Sequential(*inner[2:]))
    assert blocks.blocks_of(model) == inner
    assert blocks.blocks_of(Block()) == []


@on_each_device
@compiling
def test_like_blocks_share_a_compilation_and_few_compile_in_a_step(device, no_kernels):
    model, compiled = stack(device, [1, 2, 3, 4] * 3), []
    with torch._dynamo.config.patch(recompile_limit=1), fast() as tuner:
        while not tuner.settled:
            train(model, tuner, steps=1)
            compiled.append(no_kernels.call_count // 2)
    assert compiled[:2] == [0, 3]
    assert compiled[-1] == 4
    assert told(tuner, "compiled")[0]["blocks"] == 12


class Indexed(Block):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def forward(self, data, cache):
        cache[self.index] = super().forward(data)
        return cache[self.index]


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.blocks = nn.Linear(8, 8), nn.ModuleList(map(Indexed, range(4)))

    def forward(self, data):
        data, cache = self.first(data), {}
        for block in self.blocks:
            data = block(data, cache)
        return sum(cache.values())


@on_each_device
@compiling
def test_blocks_that_differ_only_in_an_index_share_their_kernels(device, no_kernels):
    with torch._dynamo.config.patch(recompile_limit=1):
        tuner = assert_trains_alike(Cached().to(device))
    assert (told(tuner, "compiled")[0]["blocks"], no_kernels.call_count) == (4, 2)


@on_each_device
def test_compiling_stops_when_it_does_not_pay(device, no_kernels, kernels):
    model = stack(device, range(1, 6))
    with fast(pays=False) as tuner:
        train(model, tuner, steps=STEPS_TO_SETTLE + 1)
        assert tuner.settled
        kernels.clear()
        train(model, tuner, steps=1)
    assert (reason(tuner), len(told(tuner, "compiling")), kernels) == ("no-gain", 3, {})


def test_room_is_made_before_each_compile(no_kernels):
    model, lower = stack("cpu", [5, 6]), no_kernels.side_effect
    with fast() as tuner:
        last = []
        no_kernels.side_effect = lambda *args, **kwargs: last.append(tuner.events[-1][0]) or lower(*args)
        train(model, tuner, steps=3)
    assert set(last) == {"room"}


def count(block):
    block.calls += 1


def log(block):
    block.log.append(None)


def count_and_print(block):
    block.calls += 1
    print(end=".")


@on_each_device
@pytest.mark.parametrize("effect", [count, log, count_and_print])
def test_a_side_effect_happens_once_for_each_call(device, no_kernels, effect):
    model = stack(device, effect=effect)
    assert_trains_alike(model, steps=9)
    assert [block.calls + len(block.log) for block in model[1:]] == [9, 9]


@on_each_device
def test_a_retained_graph_can_be_gone_through_again(device, no_kernels):
    def loss(model, data):
        output = model(data)
        output.mean().backward(retain_graph=True)
        return output.square().mean()

    assert told(assert_trains_alike(stack(device), loss=loss), "compiled")


@on_each_device
def test_hooks_that_come_after_compiling_run(device, no_kernels):
    model, calls = stack(device), []
    with fast() as tuner:
        train(model, tuner)
        model[1].register_forward_hook(lambda *_: calls.append("block"))
        model[2].up.register_forward_hook(lambda *_: calls.append("layer"))
        train(model, tuner, steps=1)
    assert calls == ["block", "layer"]


@on_each_device
def test_a_failure_in_the_backward_graph_falls_back(device, no_kernels):
    no_kernels.side_effect = [mock.Mock(), RuntimeError("no such kernel")]
    model = stack(device, effect=log)
    assert reason(assert_trains_alike(model)) == "failed"
    assert len(model[1].log) == STEPS_TO_SETTLE


def test_without_a_compiler_nothing_more_is_tried():
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        tuner = assert_trains_alike(stack("cpu", [5, 6, 7]))
    assert (reason(tuner), len(told(tuner, "compiling"))) == ("no-compiler", 1)


@on_each_device
def test_shapes_that_never_repeat_compile_nothing(device):
    tuner = assert_trains_alike(stack(device), shape=lambda step: (2 + step, 8), steps=10)
    assert (reason(tuner), told(tuner, "compiling")) == ("shapes", [])


@on_each_device
@pytest.mark.parametrize("by_data", [False, True])
def test_a_gradient_penalty_stays_eager(device, by_data):
    def loss(model, data):
        output = model(data.requires_grad_(by_data)).square().mean()
        (gradient,) = torch.autograd.grad(output, data if by_data else model[0].weight, create_graph=True)
        return output + gradient.square().sum()

    assert reason(assert_trains_alike(stack(device), loss=loss)) == "double-backward"


@on_each_device
@pytest.mark.parametrize("reentrant", [False, True])
def test_what_the_job_checkpoints_is_left_alone(device, reentrant):
    def loss(model, image):
        return checkpoint(model[1:], model[0](image), use_reentrant=reentrant).square().mean()

    def job(tuner=None):
        return train(residual(device, 0.3), tuner, steps=3, shape=(2, 1, 8, 8), loss=loss)

    expected = outcome(job)
    with fast() as tuner:
        assert outcome(lambda: job(tuner)) == expected


@on_each_device
@pytest.mark.parametrize("in_place", [False, True])
def test_a_model_that_the_job_compiled_is_left_alone(device, in_place):
    model = stack(device)
    if in_place:
        model[1].compile(backend="eager")
    else:
        model[1] = torch.compile(model[1], backend="eager")
    with fast() as tuner:
        train(model, tuner, steps=2)
    assert reason(tuner) == "own-compile"


@on_each_device
def test_an_older_pytorch_gets_the_layout_only(device):
    tuner = assert_trains_alike(residual(device, 0.0), {"compiles": False}, **IMAGES)
    assert (reason(tuner), told(tuner, "compiling")) == ("old-torch", [])

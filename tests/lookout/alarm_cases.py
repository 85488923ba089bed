"""Cases for `steps_runner`, the same in either framework: each alarm, and healthy jobs that come close."""

import importlib
import math
import os
import sys
import tempfile
import time
from pathlib import Path

from lookout.steps_runner import line_of

F = importlib.import_module(sys.argv[1])
nn = F.nn
if IS_TORCH := F.__name__ == "torch":
    import torch._dynamo  # noqa: F401  # an optimizer imports it, which each fork would do anew

    Layer, Loader, Dataset = nn.Module, F.utils.data.DataLoader, F.utils.data.Dataset
else:
    Layer, Loader, Dataset = nn.Layer, F.io.DataLoader, F.io.Dataset
NAN, IDLE, SLOW = "numeric.non-finite", "env.no-gpu-used", "data.stalled"


class Function(Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, *others):
        return self.function(x, *others)


class Net(Layer):
    def __init__(self, middle=F.tanh, between=F.tanh):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), Function(middle), nn.Linear(4, 4))
        self.head, self.between = nn.Linear(4, 1), between

    def forward(self, x):
        return self.head(self.between(self.body(x)))


def sgd(model):
    if IS_TORCH:
        return F.optim.SGD(model.parameters(), 0.01)
    return F.optimizer.SGD(0.01, parameters=model.parameters())


def train(model, batches=None, loss_of=F.mean, every=1, compute=0.0):
    optimizer = sgd(model)
    for step, x in enumerate(batches or [F.ones([2, 3])] * 6, 1):
        time.sleep(compute)
        loss_of(model(x)).backward()
        if step % every == 0:
            optimizer.step()
            (optimizer.zero_grad if IS_TORCH else optimizer.clear_grad)()


def from_call(number, bad, good=lambda x: x):
    calls = []
    return lambda x: (calls.append(1), bad(x) if len(calls) >= number else good(x))[1]


def not_a_number(x):
    return F.log(-1 - x * x)


def steep(x):
    return x + F.sqrt(x * 0)


def masked(x):
    return x + F.log(F.arange(4) / 3)


def case_a_nan_loss_is_said_at_once(watch):
    post = watch.start()
    train(Net(), loss_of=from_call(4, lambda y: not_a_number(y).mean(), F.mean))
    (alarm,) = post.alarms
    assert alarm.text.en.startswith(f"the loss became NaN at step 4 ({line_of('backward()', train)}).")
    assert all("--find-nan" in text for text in alarm.text)
    assert "backward()" in alarm.place.code
    assert alarm.step == 4


def case_an_infinite_loss_under_accumulation(watch):
    watch.start()
    train(Net(), loss_of=from_call(5, lambda y: y.mean() + math.inf, F.mean), every=2)
    (line,) = watch.lines(NAN)
    assert "infinite at step 5 " in line
    assert "updates before it: 2" in line


def scaled_steps(losses):
    if IS_TORCH:
        scaler = F.amp.GradScaler("cpu", init_scale=2.0**126)
    else:
        scaler = F.amp.GradScaler(init_loss_scaling=2.0**126)
        scaler._enable, scaler._use_dynamic_loss_scaling = True, False  # it turns itself off on a CPU
        scaler._scale = F.full([1], 2.0**126)
    model = Net()
    for loss in losses:
        scaled = scaler.scale(model(F.ones([2, 3])).mean() * 0 + loss)
        assert not math.isfinite(scaled.item())
        scaled.backward()


def case_a_scalers_overflow_is_healthy(watch):
    watch.start(find_nan=True)
    scaled_steps([100.0] * 25)
    assert not watch.lines(NAN)


def case_a_scaler_does_not_hide_an_infinite_loss(watch):
    watch.start()
    scaled_steps([100.0, math.inf])
    assert "infinite at step 2 " in watch.lines(NAN)[0]


def case_a_probe_may_meet_infinity_unless_it_stays_there(watch):
    post, x = watch.start(), F.ones([1])
    x = x.requires_grad_() if IS_TORCH else F.to_tensor(x, stop_gradient=False)
    for offset in (0, math.inf, math.nan, 0):
        F.autograd.grad(x.sum() + offset, x)
    assert not post.alarms
    for _ in range(20):
        F.autograd.grad(x.sum() + math.nan, x)
    assert "NaN at step 5 " in watch.lines(NAN)[0]


def found(watch, *args, **options):
    watch.start(find_nan=True)
    train(*args, **options)
    (line,) = watch.lines(NAN)
    assert "--find-nan" not in line
    return line


def case_find_a_layer(watch):
    assert "was layer body.1 (Function)," in found(watch, Net(from_call(3, not_a_number)))


def case_find_a_layer_that_gives_minus_infinity(watch):
    assert "was layer body.1 (Function)," in found(watch, Net(from_call(3, lambda x: F.log(x * 0))))


def case_find_the_code_between_layers(watch):
    assert "was the model's own code (Net)" in found(watch, Net(between=from_call(3, not_a_number)))


def case_find_the_input(watch):
    assert "in the input to Net" in found(watch, Net(), [F.ones([2, 3]), F.full([2, 3], math.nan)])


def case_find_a_weight(watch):
    model = Net()
    bias = model.body[2].bias
    bias.data.fill_(math.inf) if IS_TORCH else bias.set_value(F.full([4], math.nan))
    model.between = F.abs
    assert "weight 'bias' of layer body.2 (Linear)" in found(watch, model)


def case_find_the_losss_arithmetic(watch):
    assert "loss function's own arithmetic" in found(watch, Net(), loss_of=lambda y: not_a_number(y).mean())


def case_find_a_label(watch):
    line = found(watch, Net(), loss_of=lambda y: nn.MSELoss()(y, F.full([2, 1], math.nan)))
    assert "in the input to MSELoss" in line


def case_find_a_layers_backward(watch):
    line = found(watch, Net(from_call(3, steep)))
    assert "NaN at step 4 " in line
    assert "at step 3 in the backward pass of layer body.1 (Function)" in line


def case_find_a_gradient_that_came_from_another_rank(watch):
    watch.start(find_nan=True).membership = lambda: (0, 2)
    model = Net()
    model.head.bias.register_hook(lambda gradient: gradient * math.nan)  # as an all-reduce would
    train(model)
    assert "step 1 in the gradient of layer head (Linear), which the ranks share" in watch.lines(NAN)[0]


def case_find_the_losss_backward(watch):
    assert "backward pass of the loss function" in found(watch, Net(), loss_of=lambda y: steep(y).mean())


def case_a_mask_is_not_blamed_in_the_first_step(watch):
    model = Net(masked)
    model.body[2] = Function(lambda x: nn.functional.softmax(x, -1))
    model.head = nn.Sequential(model.head, Function(not_a_number))
    assert "was layer head.1 (Function)" in found(watch, model)


def case_masked_logits_are_not_blamed(watch):
    model = Net(between=masked)
    model.head = Function(lambda x: x)
    loss_of = from_call(3, lambda y: not_a_number(y[:, 1]).mean(), lambda y: y[:, 1].mean())
    assert "loss function's own arithmetic" in found(watch, model, loss_of=loss_of)


def case_missing_values_that_the_model_expects_are_not_blamed(watch):
    model = nn.Sequential(Function(F.nan_to_num), Net(not_a_number))
    assert "was layer 1.body.1 (Function)" in found(watch, model, [F.full([2, 3], math.nan)])


def with_a_card(listing="GPU 0: NVIDIA L4 (UUID: GPU-1)", seconds=0):
    folder = tempfile.TemporaryDirectory()
    tool = Path(folder.name, "nvidia-smi")
    tool.write_text(f"#!/bin/sh\nsleep {seconds}; echo '{listing}'\n")
    tool.chmod(0o755)
    os.environ["PATH"] = folder.name + os.pathsep + os.environ["PATH"]
    return folder


def case_an_idle_gpu_in_a_job_that_ends_at_once(watch):
    watch.start()
    with with_a_card():
        train(Net(), [F.ones([2, 3])] * 2)
        (line,) = watch.lines(IDLE)
    assert f"a GPU (NVIDIA L4), but the job computes on the CPU ({line_of('backward()', train)})" in line


def case_an_idle_gpu_whose_driver_is_slow_to_answer(watch):
    watch.start()
    with with_a_card(seconds=1):
        train(Net(), [F.ones([2, 3])] * 12, compute=0.04)
        assert len(watch.lines(IDLE)) == 1


def case_a_job_that_never_trains_leaves_the_gpu_alone(watch):
    watch.start()
    with with_a_card():
        Net()(F.ones([2, 3]))
        assert not watch.lines(IDLE)


class Rows(Dataset):
    def __init__(self, length, delay):
        self.length, self.delay = length, delay

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.delay(index))
        return F.ones([3])


def case_a_slow_loader(watch):
    watch.start("loaders")
    train(Net(), Loader(Rows(30, lambda _: 0.06)))
    (line,) = watch.lines(SLOW)
    assert f"waiting for data ({line_of('for step', train)})" in line, line
    assert "more workers" in line


def case_a_slow_generator(watch):
    def rows():
        for _ in range(30):
            time.sleep(0.06)
            yield F.ones([2, 3])

    watch.start()
    train(Net(), rows())
    (line,) = watch.lines(SLOW)
    assert f"waiting for data ({line_of('for step', train)})" in line, line
    assert "Read ahead" in line


def case_slow_starts_and_validation_are_healthy(watch):
    def epochs(model):
        for _ in range(4):
            yield from Loader(Rows(10, lambda index: 0 if index else 0.2))
            for x in Loader(Rows(5, lambda _: 0.04)):
                with F.no_grad():
                    model(x)

    watch.start("loaders")
    train(model := Net(), epochs(model), compute=0.02)
    assert not watch.lines(SLOW)


def case_a_generator_that_trains_is_no_reader(watch):
    def steps():
        model = Net()
        for _ in range(30):
            time.sleep(0.02)
            yield model(F.ones([2, 3])).mean().backward()

    watch.start()
    for _ in steps():
        pass
    assert not watch.lines(SLOW)

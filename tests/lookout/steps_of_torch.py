"""Cases for `steps_runner`: what is counted in a PyTorch job, and that the job is none the wiser."""

import copy
import io
import os
import pickle
import threading
import traceback

import torch
import torch._dynamo.testing
from torch import nn
from torch.utils.checkpoint import checkpoint

import trainmend

X = torch.ones(4, 3)


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Sequential(nn.ReLU(), nn.Linear(8, 1)))


def train(model, steps=3, call=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (call or model)(X).square().mean().backward()
        optimizer.step()


def case_a_plain_loop(watch):
    heard = []
    post = watch.start()
    post.after_backward.append(lambda: heard.append((post.vitals.backwards, threading.get_ident())))
    train(network())
    assert watch.counts() == (3, 3, 3, 3)
    assert heard == [(count, threading.get_ident()) for count in (1, 2, 3)]


def case_validation_and_transforms_are_calls_but_not_forwards(watch):
    watch.start()
    model = network()
    with torch.no_grad():
        model(X)
        model[0](X)
    with torch.inference_mode():
        model.forward(X)
    nn.Flatten()(X)
    assert watch.counts() == (6, 0, 0, 0)


def case_grad_is_a_pass_and_a_checkpoints_own_is_not(watch):
    watch.start()
    model, x = network(), X.clone().requires_grad_()
    torch.autograd.grad(model(x).sum(), x)
    checkpoint(model, x, use_reentrant=False).sum().backward()
    assert watch.counts()[1:] == (2, 2, 0)
    checkpoint(model, x, use_reentrant=True).sum().backward()
    assert watch.counts()[2] == 3


def case_a_listener_that_raises_is_dropped(watch):
    post = watch.start()
    post.after_backward.append(lambda: 1 / 0)
    train(network())
    assert list(post.faults.values()) == ["ZeroDivisionError: division by zero"]
    assert watch.counts() == (3, 3, 3, 3)
    post.faults.clear()


def case_another_thread_trains(watch):
    trainmend.fit(model := network(), memory="1GB")
    watch.start()
    thread = threading.Thread(target=train, args=(model,))
    thread.start()
    thread.join()
    assert watch.counts() == (3, 3, 3, 3)


def case_the_engine_comes_and_goes_behind_one_wrapper(watch):
    from trainmend.frameworks.torch import adapter

    real = nn.Module._call_impl
    trainmend.fit(model := network(), memory="1GB")
    watch.start()
    train(model)
    trainmend.fit(model, memory="2GB")
    train(model)
    assert nn.Module._call_impl.__wrapped__ is real
    adapter._engines[-1].step_aside("a sharder manages the memory")
    train(model)
    adapter.resign()
    train(model)
    assert watch.counts() == (12, 12, 12, 12)


def case_a_forked_child_counts(watch):
    watch.start()
    train(model := network())
    if not (child := os.fork()):
        train(model, 2)
        os._exit(watch.counts() != (5, 5, 5, 5))
    assert os.waitpid(child, 0)[1] == 0


def case_torchscript(watch):
    models = torch.jit.script(network()), torch.jit.trace(network().eval(), X)
    watch.start()
    for model in models:
        train(model)
    assert watch.counts() == (6, 6, 6, 6), watch.counts()


def compiled_graphs():
    torch._dynamo.reset()
    backend = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    model, scaler = network(), torch.amp.GradScaler("cpu")
    model[0].register_forward_hook(lambda *_: None)  # so the compiler goes through `_call_impl`
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @torch.compile(backend=backend)
    def step(x):
        scaler.scale(model(x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()

    train(model, call=torch.compile(model, backend=backend, fullgraph=True))
    for _ in range(3):
        step(X)
    return backend.frame_count, backend.op_count


def case_compiling_makes_the_same_graphs(watch):
    reader, writer = os.pipe()
    if not os.fork():
        os.write(writer, pickle.dumps(compiled_graphs()))
        os._exit(0)
    os.close(writer)
    watch.start()
    assert compiled_graphs() == pickle.loads(os.read(reader, 1000))
    assert watch.counts()[1:] == (6, 6, 6), watch.counts()


def case_compiled_validation_moves_the_calls(watch):
    watch.start()
    model = network()
    predict = torch.compile(lambda x: model(x).argmax(), backend="eager", fullgraph=True)
    with torch.no_grad():
        for _ in range(4):
            predict(X)
    assert watch.counts() == (4, 0, 0, 0)


def case_results_are_the_same(watch):
    def outcome():
        torch.manual_seed(0)
        train(model := network())
        torch.save(copy.deepcopy(model), saved := io.BytesIO())
        assert b"trainmend" not in saved.getvalue()
        return [weight.tolist() for weight in model.parameters()], torch.get_rng_state().tolist()

    before = outcome()
    watch.start(find_nan=True)
    assert outcome() == before


def case_tracebacks_are_the_same(watch):
    def frames():
        found = []
        scale = torch.amp.GradScaler("cpu").scale
        for action in (lambda: network()(torch.ones(2)), lambda: X.sum().backward(), lambda: scale(1)):
            try:
                action()
            except (RuntimeError, ValueError) as error:
                found.append([tuple(frame) for frame in traceback.extract_tb(error.__traceback__)])
        return found

    before = frames()
    watch.start(find_nan=True)
    assert frames() == before
    assert len(before) == 3
    train(network())
    assert watch.counts()[2:] == (3, 3)


def case_functional_gradients(watch):
    watch.start(find_nan=True)
    model = network().eval()
    gradients = torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))(X)
    assert gradients.shape == X.shape
    assert not watch.lines("numeric.non-finite")

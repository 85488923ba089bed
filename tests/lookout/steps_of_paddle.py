"""Cases for `steps_runner`: what is counted in a Paddle job, and that the job is none the wiser."""

import copy
import os
import pickle
import traceback

import numpy as np
import paddle
from paddle import nn
from paddle.distributed.fleet.utils import recompute

X = np.ones((4, 3), "float32")


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(8, 8), nn.ReLU())

    def forward(self, x):
        return x + self.inner(x)


class Network(nn.Layer):
    def __init__(self, chatty=False):
        super().__init__()
        self.first, self.drop, self.block, self.last = nn.Linear(3, 8), nn.Dropout(), Block(), nn.Linear(8, 1)
        self.chatty = chatty

    def forward(self, x):
        x = self.block(self.drop(self.first(x)))
        if self.chatty and x.numpy().size:
            x = self.block(x)
        return self.last(x)


def train(model, call=None, kind=paddle.optimizer.Adam):
    optimizer = kind(0.01, parameters=model.parameters())
    for _ in range(3):
        (call or model)(paddle.to_tensor(X)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()


def case_a_plain_loop(watch):
    heard = []
    post = watch.start()
    post.after_backward.append(lambda: heard.append(post.vitals.backwards))
    for kind in (paddle.optimizer.Adam, paddle.optimizer.AdamW, paddle.optimizer.Momentum):
        train(Network(), kind=kind)
    assert watch.counts() == (9, 9, 9, 9)
    assert heard == list(range(1, 10))


def case_validation_is_calls_but_not_forwards(watch):
    watch.start()
    model, x = Network(), paddle.to_tensor(X)
    with paddle.no_grad():
        model(x)
        model.forward(x)
    assert watch.counts() == (5, 0, 0, 0)


def case_grad_is_a_pass_and_a_recomputations_own_is_not(watch):
    watch.start()
    model, x = Network(), paddle.to_tensor(X, stop_gradient=False)
    paddle.grad(model(x).sum(), x)
    recompute(Block(), model.first(x), preserve_rng_state=False).sum().backward()
    assert watch.counts()[1:] == (2, 2, 0)


def case_model_fit(watch):
    watch.start()
    model = paddle.Model(network := Network())
    model.prepare(paddle.optimizer.SGD(0.01, parameters=network.parameters()), nn.MSELoss())
    data = paddle.io.TensorDataset([paddle.ones([8, 3]), paddle.ones([8, 1])])
    model.fit(data, eval_data=data, batch_size=2, verbose=0)
    assert watch.counts() == (16, 4, 4, 4)


def case_mixed_precision_and_data_parallel(watch):
    watch.start()
    model = paddle.DataParallel(Network())
    optimizer, scaler = paddle.optimizer.SGD(0.01, parameters=model.parameters()), paddle.amp.GradScaler()
    for _ in range(3):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            loss = model(paddle.to_tensor(X)).mean()
        (scaled := scaler.scale(loss)).backward()
        scaler.minimize(optimizer, scaled)
    assert watch.counts() == (3, 3, 3, 3)


def translations():
    from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
    from paddle.jit.sot.symbolic.compile_cache import CompileSIRCache

    paddle.seed(0)
    train(first := paddle.jit.to_static(Network(), backend=None))
    train(paddle.jit.to_static(Network(chatty=True), backend=None))
    train(paddle.jit.to_static(Network(), full_graph=True, backend=None))
    model = Network()
    train(model, paddle.jit.to_static(lambda x: model(x) * 2, backend=None))
    return OpcodeExecutorCache().translate_count, len(CompileSIRCache().cache), first.last.weight.tolist()


def case_to_static_makes_the_same_graphs(watch):
    reader, writer = os.pipe()
    if not os.fork():
        os.write(writer, pickle.dumps(translations()))
        os._exit(0)
    os.close(writer)
    watch.start()
    found, expected = translations(), pickle.loads(os.read(reader, 10000))
    assert found == expected, (found, expected)
    assert watch.counts() == (12, 12, 12, 12), watch.counts()


def case_a_static_graph(watch):
    watch.start()
    paddle.enable_static()
    loss = nn.Linear(3, 1)(paddle.static.data("x", [4, 3])).mean()
    validation = paddle.static.default_main_program().clone()
    paddle.optimizer.SGD(0.01).minimize(loss)
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    calls = watch.counts()[0]
    for step in range(1, 5):
        executor.run(feed={"x": X * (np.nan if step == 3 else 1)}, fetch_list=[loss])
    executor.run(validation, feed={"x": X})
    assert watch.counts() == (calls + 5, 4, 4, 4), watch.counts()
    assert "NaN at step 3 " in watch.lines("numeric.non-finite")[0]


def case_results_are_the_same(watch):
    def outcome():
        paddle.seed(0)
        train(model := copy.deepcopy(Network()))
        return [weight.tolist() for weight in model.parameters()], paddle.rand([2]).tolist()

    before = outcome()
    watch.start(find_nan=True)
    assert outcome() == before


def case_tracebacks_are_the_same(watch):
    def frames():
        loss = Network()(paddle.to_tensor(X)).square().sum()
        loss.backward()
        found = []
        for action in (lambda: Network()(paddle.ones([2, 2])), loss.backward):
            try:
                action()
            except (SystemError, ValueError) as error:
                found.append([tuple(frame) for frame in traceback.extract_tb(error.__traceback__)])
        return found

    before = frames()
    watch.start(find_nan=True)
    assert frames() == before
    assert len(before) == 2

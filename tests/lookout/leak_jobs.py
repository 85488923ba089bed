"""Jobs that leak, each with the line to blame marked, and healthy ones that look as if they might."""

TORCH = """
    import collections, functools, random
    import numpy as np
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, Dataset

    torch.manual_seed(0)
    random.seed(0)
    model = nn.Sequential(nn.Linear(8, 512), nn.ReLU(), nn.Linear(512, 8))
    optimizer = torch.optim.Adam(model.parameters())
    MB = 1 << 20

    def batch(rows=512):
        return torch.randn(rows, 8)

    def learn(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def train_step():
        learn(model(batch(32)).square().mean())

    def features():
        return torch.rand(MB // 4)
"""

LEAKING = {
    "list_of_graphs": """
        losses = []
        for step in range(40):
            train_step()
            loss = model(batch()).square().mean()
            losses.append(loss)  # keeps
    """,
    "running_total_of_each_epoch": """
        def train_one_epoch():
            total = 0
            for step in range(40):
                train_step()
                loss = model(batch()).square().mean()
                total += loss  # keeps
        for epoch in range(2):
            train_one_epoch()
    """,
    "retained_graphs": """
        def main():
            history = {"loss": [], "step": []}
            for step in range(40):
                loss = model(batch()).square().mean()
                loss.backward(retain_graph=True)
                history["step"].append(step)
                history["loss"].append(loss)  # keeps
        main()
    """,
    "meter": """
        class Meter:
            def __init__(self):
                self.reset()
            def reset(self):
                self.last = self.sum = 0
            def update(self, value):
                self.last = value
                self.sum += value  # keeps
        meter = Meter()
        for step in range(40):
            train_step()
            meter.update(model(batch()).mean())
    """,
    "cache_in_a_module": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.cache = nn.Linear(8, 512), {}
            def forward(self, i, x):
                out = self.fc(x)
                self.cache[i] = out  # keeps
                return out.mean()
        net = Net()
        for step in range(40):
            net(step, batch()).backward()
    """,
    "hidden_state": """
        cell, hidden = nn.RNNCell(8, 32), torch.zeros(2048, 32)
        for step in range(30):
            fresh = cell(batch(2048), hidden)
            loss = fresh.square().mean()
            hidden = fresh  # keeps
            loss.backward(retain_graph=True)
    """,
    "hidden_state_in_a_module": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm, self.state = nn.LSTM(8, 16), None
            def forward(self, x):
                out, self.state = self.lstm(x, self.state)  # keeps
                return out
        net = Net()
        for step in range(30):
            loss = net(torch.randn(2, 512, 8)).mean()
            loss.backward(retain_graph=True)
    """,
    "arrays": """
        seen = []
        for step in range(40):
            train_step()
            seen.append({"step": step, "image": np.ones(MB, np.uint8)})  # keeps
        print(len(seen))
    """,
    "bytes_in_a_default_argument": """
        def log(blob, written=[]):
            written.append(blob)  # keeps
        for step in range(40):
            train_step()
            log(b"x" * (MB + step))
    """,
    "through_another_name": """
        def remember(store, thing):
            store.append(thing)  # keeps
        kept = []
        for step in range(40):
            train_step()
            remember(kept, features())
    """,
    "one_of_two_lines": """
        class Log:
            rows = []
            def validated(self, row):
                self.rows.append(row)
            def trained(self, row):
                self.rows.append(row)  # keeps
        log = Log()
        for step in range(40):
            train_step()
            log.trained(features())
    """,
    "hook": """
        def spy_on(layer):
            outputs = []
            def hook(module, inputs, output):
                outputs.append(output.detach())  # keeps
            layer.register_forward_hook(hook)
        spy_on(model[1])
        for step in range(40):
            learn(model(batch()).mean())
    """,
    "concatenation": """
        everything = torch.zeros(0)
        for step in range(40):
            train_step()
            everything = torch.cat([everything, features()])  # keeps
    """,
    "view_of_a_large_tensor": """
        firsts = []
        for step in range(40):
            train_step()
            firsts.append(features()[:1])  # keeps
    """,
    "late": """
        kept = []
        for step in range(390):
            train_step()
            if step > 300:
                kept.append(features())  # keeps
    """,
    "every_tenth_step": """
        snapshots = []
        for step in range(200):
            train_step()
            if step % 10 == 0:
                snapshots.append([features() for _ in range(4)])  # keeps
    """,
    "beside_a_replay_buffer": """
        replay, kept = collections.deque(maxlen=500), []
        for step in range(40):
            train_step()
            replay.append(features())
            kept.append(features())  # keeps
    """,
    "varying_lengths": """
        kept = []
        for step in range(80):
            hidden = model[0](batch(random.randrange(128, 1024)))
            learn(hidden.mean())
            kept.append(hidden.detach())  # keeps
    """,
    "batches_from_a_worker": """
        class Images(Dataset):
            def __len__(self):
                return 70
            def __getitem__(self, index):
                return features()
        kept = []
        for images in DataLoader(Images(), num_workers=1):
            learn(model(images.view(-1, 8)[:32] * images.sum()).mean())
            kept.append(images)  # keeps
    """,
    "under_the_compiler": """
        compiled, kept = torch.compile(model[0], backend="aot_eager"), []
        for step in range(40):
            out = compiled(batch())
            learn(out.mean())
            kept.append(out.detach())  # keeps
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    """,
    "under_a_debugger": """
        import sys
        def tracer(frame, event, argument):
            return tracer if frame.f_code.co_name == "main" else None
        def main():
            kept = []
            for step in range(40):
                train_step()
                kept.append(features())  # keeps
            assert sys.gettrace() is tracer and len(kept) == 40
        sys.settrace(tracer)
        main()
    """,
    "without_keeping_more": """
        import sys, weakref
        def main():
            kept, last = [], lambda: None
            for step in range(40):
                x = batch()
                assert last() is None, f"the batch before step {step} is still alive"
                last = weakref.ref(x)
                learn(model(x).mean())
                remember(kept, features())
            assert sys.gettrace() is None
        def remember(store, thing):
            store.append(thing)  # keeps
        main()
    """,
    "python_floats": """
        scores = []
        for step in range(60):
            train_step()
            scores.extend(torch.rand(40_000).tolist())  # keeps
    """,
}

LIMITED = """
        import resource
        train_step()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 200 * MB,) * 2)
"""

# Each of these dies under its limit, and must be told first.
DYING = {
    "fast": LIMITED
    + """
        kept = []
        for step in range(100):
            train_step()
            kept.append(torch.rand(3 * MB))  # keeps
    """,
    "buffer_that_cannot_fill": LIMITED
    + """
        replay = collections.deque(maxlen=100_000)
        for step in range(400):
            train_step()
            replay.append(features())  # keeps
    """,
    "epoch_that_cannot_end": LIMITED
    + """
        for epoch in range(2):
            predictions = []
            for step in range(400):
                train_step()
                predictions.append(features())  # keeps
    """,
    "list_whose_cap_is_too_high": LIMITED
    + """
        replay = []
        for step in range(400):
            train_step()
            replay.append(features())  # keeps
            if len(replay) > 100_000:
                replay.pop(0)
    """,
    "data_set_too_large_to_cache": LIMITED
    + """
        class Cached(Dataset):
            cache = {}
            def __len__(self):
                return 5000
            def __getitem__(self, index):
                if index not in self.cache:
                    self.cache[index] = features()  # keeps
                return self.cache[index][:8]
        loader = DataLoader(Cached())
        for x in loader:
            learn(model(x).mean())
    """,
}

HEALTHY = {
    "plain": """
        for step in range(100):
            learn(model(batch()).square().mean())
    """,
    "floats_and_scalars": """
        losses, tensors = [], []
        for step in range(200):
            loss = model(batch()).square().mean()
            learn(loss)
            losses.append(loss.item())
            tensors.append(loss.detach())
    """,
    "varying_lengths": """
        for step in range(150):
            hidden = model[0](batch(random.randrange(16, 2048)))
            learn(hidden.mean())
    """,
    "lengths_that_rise": """
        for step in range(60):
            x = batch(128 * (step + 1))
            hidden = model[0](x)
            learn(hidden.mean())
    """,
    "accumulation": """
        for step in range(100):
            model(batch()).mean().backward()
            if step % 32 == 31:
                optimizer.step()
                optimizer.zero_grad()
    """,
    "data_set_that_caches": """
        class Cached(Dataset):
            def __init__(self):
                self.cache = {}
            def __len__(self):
                return 70
            def __getitem__(self, index):
                if index not in self.cache:
                    self.cache[index] = features()
                return self.cache[index][:8]
        loader = DataLoader(Cached(), shuffle=True)
        for epoch in range(2):
            for x in loader:
                learn(model(x).mean())
    """,
    "data_set_that_caches_in_order": """
        class Cached(Dataset):
            def __init__(self):
                self.loaded = []
            def __len__(self):
                return 70
            def __getitem__(self, index):
                if index >= len(self.loaded):
                    self.loaded.append(features())
                return self.loaded[index][:8]
        for x in DataLoader(Cached()):
            learn(model(x).mean())
    """,
    "cache_with_places_ready": """
        cache = [None] * 70
        for step in range(140):
            if cache[step % 70] is None:
                cache[step % 70] = features()
            train_step()
    """,
    "memoised_loading": """
        @functools.cache
        def load(index):
            return features()
        for step in range(140):
            load(step % 70)
            train_step()
    """,
    "mapped_file": """
        np.ones((70, MB), np.uint8).tofile("mapped.bin")
        data, touched = np.memmap("mapped.bin", np.uint8, "r", shape=(70, MB)), []
        for step in range(70):
            touched.append(data[step])
            data[step].sum()
            train_step()
    """,
    "deque": """
        replay = collections.deque(maxlen=70)
        for step in range(100):
            replay.append((features(), step))
            train_step()
    """,
    "ring": """
        class Replay:
            def __init__(self, capacity):
                self.capacity, self.rows, self.at = capacity, [], 0
            def push(self, row):
                if len(self.rows) < self.capacity:
                    self.rows.append(None)
                self.rows[self.at] = row
                self.at = (self.at + 1) % self.capacity
        replay = Replay(70)
        for step in range(100):
            replay.push(features())
            train_step()
    """,
    "window": """
        recent = []
        for step in range(100):
            recent.append(features())
            recent = recent[-70:]
            train_step()
    """,
    "bounded_through_another_name": """
        def remember(store, thing):
            store.append(thing)
            if len(store) > 70:
                del store[0]
        kept = []
        for step in range(100):
            remember(kept, features())
            train_step()
    """,
    "array_that_fills": """
        replay = np.zeros((100, MB), np.uint8)
        for step in range(100):
            replay[step] = 1
            train_step()
    """,
    "predictions_of_an_epoch": """
        for epoch in range(2):
            predictions = []
            for step in range(60):
                out = model[0](batch())
                learn(out.mean())
                predictions.append(out.detach())
    """,
    "predictions_in_a_function": """
        def train_one_epoch():
            predictions = []
            for step in range(60):
                out = model[0](batch())
                learn(out.mean())
                predictions.append(out)
            return sum(each.mean().item() for each in predictions)
        for epoch in range(2):
            train_one_epoch()
    """,
    "validation": """
        for step in range(100):
            train_step()
            if step % 10 == 9:
                with torch.no_grad():
                    predictions = [model[0](batch()) for _ in range(20)]
    """,
    "calibration": """
        samples = []
        for step in range(90):
            train_step()
            if step < 60:
                samples.append(features())
    """,
    "truncated_history": """
        cell, hidden = nn.RNNCell(8, 32), torch.zeros(2048, 32)
        for step in range(50):
            if step % 28 == 0:
                hidden = hidden.detach()
            hidden = cell(batch(2048), hidden)
            hidden.mean().backward(retain_graph=True)
    """,
    "inner_loop_of_meta_learning": """
        def adapt(weight):
            for _ in range(28):
                loss = (batch() @ weight.T).tanh().mean()
                (gradient,) = torch.autograd.grad(loss, weight, create_graph=True)
                weight = weight - 0.1 * gradient
            return weight
        for task in range(2):
            learn(adapt(model[0].weight).square().mean())
    """,
    "compiled": """
        compiled = torch.compile(model, backend="aot_eager")
        for step in range(60):
            learn(compiled(batch(64 * (1 + step % 5))).mean())
    """,
    "lists_in_a_table_reset_each_epoch": """
        log = {"outputs": []}
        for epoch in range(2):
            for step in range(40):
                train_step()
                log["outputs"].append(features())
            log["outputs"] = []
    """,
    "list_handed_to_each_epoch": """
        def train_one_epoch(sink):
            for step in range(40):
                train_step()
                sink.append(features())
        for epoch in range(2):
            outputs = []
            train_one_epoch(outputs)
    """,
    "library_that_gathers": """
        import queue
        waiting = queue.Queue()
        for step in range(100):
            train_step()
            waiting.put(features())
            if step % 60 == 59:
                while not waiting.empty():
                    waiting.get()
    """,
    "buffer_that_fits_its_limit": LIMITED
    + """
        replay = collections.deque(maxlen=90)
        for step in range(200):
            train_step()
            replay.append(features())
    """,
}

TRAINERS = """
    import logging, warnings
    import torch
    from torch import nn
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    def lightning_fit(module, epochs):
        data = torch.utils.data.DataLoader(torch.randn(45, 512, 8), batch_size=None)
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        lightning.Trainer(accelerator="cpu", max_epochs=epochs, **quiet).fit(module, data)

    def transformers_fit(kind):
        sizes = dict(vocab_size=2048, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(2048, (90, 64))]
        quiet = dict(num_train_epochs=1, report_to=[], save_strategy="no", disable_tqdm=True, use_cpu=True)
        options = transformers.TrainingArguments("out", per_device_train_batch_size=2, **quiet)
        kind(model=model, args=options, train_dataset=rows).train()
"""
_LIGHTNING = """
        import lightning
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.fc, self.outputs = nn.Linear(8, 512), []
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
            def training_step(self, x):
                out = self.fc(x)
                self.outputs.append(out.detach())  # keeps
                return out.mean()
"""
LEAKING_TRAINERS = {
    "lightning_leaks": _LIGHTNING
    + """
        lightning_fit(Net(), 1)
    """,
    "transformers_leaks": """
        import transformers
        class Curious(transformers.Trainer):
            logits = []
            def compute_loss(self, model, inputs, **_):
                outputs = model(**inputs)
                self.logits.append(outputs.logits)  # keeps
                return outputs.loss
        transformers_fit(Curious)
    """,
}
HEALTHY_TRAINERS = {
    "lightning_gathers": _LIGHTNING
    + """
            def on_train_epoch_end(self):
                self.outputs.clear()
        lightning_fit(Net(), 2)
    """,
    "transformers_plain": """
        import transformers
        transformers_fit(transformers.Trainer)
    """,
}

PADDLE = """
    import collections
    import numpy as np
    import paddle
    from paddle import nn

    paddle.set_device("cpu")
    model = nn.Sequential(nn.Linear(8, 512), nn.ReLU(), nn.Linear(512, 8))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())

    def batch(rows=512):
        return paddle.randn([rows, 8])

    def train_step():
        model(batch(32)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
"""
LEAKING_PADDLE = {
    **{name: LEAKING[name] for name in ("list_of_graphs", "running_total_of_each_epoch", "meter")},
    "outputs": """
        outputs = []
        for step in range(40):
            train_step()
            outputs.append(model[0](batch()).detach())  # keeps
    """,
    "arrays": """
        outputs = []
        for step in range(40):
            train_step()
            outputs.append(model[0](batch()).numpy())  # keeps
    """,
    "hidden_state": """
        cell, hidden = nn.SimpleRNNCell(8, 32), paddle.zeros([2048, 32])
        for step in range(30):
            out, hidden = cell(batch(2048), hidden)  # keeps
            loss = out.square().mean()
            loss.backward(retain_graph=True)
    """,
}
HEALTHY_PADDLE = {
    "plain": """
        for step in range(100):
            train_step()
    """,
    "spent_total_beside_a_deque": """
        replay, total = collections.deque(maxlen=70), 0
        for step in range(100):
            loss = model(batch(32)).mean()
            loss.backward()
            optimizer.step()
            total += loss
            replay.append(paddle.rand([512, 512]))
    """,
    "predictions_of_an_epoch": """
        for epoch in range(2):
            predictions = []
            for step in range(60):
                train_step()
                predictions.append(model[0](batch()).numpy())
    """,
    "high_level_fit": """
        fitter = paddle.Model(model)
        fitter.prepare(optimizer, nn.MSELoss())
        fitter.fit(paddle.io.TensorDataset([batch(400), batch(400)]), batch_size=8, epochs=2, verbose=0)
    """,
    "to_static": """
        model = paddle.jit.to_static(model)
        for step in range(60):
            train_step()
    """,
}

"""Jobs that run out of memory. A comment marks the line that makes each large tensor."""

TORCH = """
    import resource
    import numpy as np
    import torch
    from torch import nn

    MB = 1 << 20

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(8, 512)
            self.table = nn.Embedding(3000, 512)  # table

        def forward(self, x, fail=False):
            x = self.fc(x)  # linear
            x = torch.sin(x)  # sine
            x = torch.tanh(x)  # tanh
            x = x.sum(0)
            return np.empty(1 << 60, np.uint8) if fail else x.sum()

    def run_out():
        torch.empty(1 << 60, dtype=torch.uint8)

    def leave(size):
        now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (now + size,) * 2)
"""

TORCH_JOBS = {
    "first_step": """
        Net()(torch.randn(4096, 8), fail=True)
    """,
    "late_step": """
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(30):
            net(torch.randn(4096, 8), fail=step == 20).backward()
            optimizer.step()
        """,
    "late_branch": """
        class Forked(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(8, 512)
            def forward(self, x, late):
                if late:
                    total = self.fc(x).tanh().sum()
                    np.empty(1 << 60, np.uint8)
                return self.fc(x).tanh().sum()
        net = Forked()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(30):
            net(torch.randn(4096, 8), step == 20).backward()
            optimizer.step()
    """,
    "before_any_module": """
        def load():
            rows = torch.ones(5, MB)  # loaded
            return rows.view(-1, MB)
        class Store:
            def __init__(self):
                self.images = np.ones((7, MB), np.float32)  # images
                self.tensor = torch.from_numpy(self.images)
        data = torch.ones(9, MB).to("cpu")  # data
        half = data[:4]
        loaded, store = load(), Store()
        again = torch.ones(1, MB)
        again = torch.ones(3, MB)  # again
        if len(data) > 3:
            unsure = torch.ones(2, MB)
        else:
            unsure = torch.zeros(2, MB)
        run_out()
    """,
    "leak_to_the_limit": """
        net, kept = Net(), []
        net(torch.randn(8, 8)).backward()
        leave(300 * MB)
        while True:
            net(torch.randn(8, 8)).backward()
            kept.append(torch.ones(MB // 2))  # kept
    """,
    "small_objects_to_the_limit": """
        big = np.ones(4 * MB)  # big
        kept = []
        leave(40 * MB)
        while True:
            kept.append([float(len(kept))] * 9)
    """,
    "checkpointed": """
        from torch.utils.checkpoint import checkpoint
        net, calls = Net(), []
        def block(x):
            calls.append(1)
            assert len(calls) == 1
            return net.fc(x).sin()
        out = checkpoint(block, torch.randn(4096, 8), use_reentrant=False)
        run_out()
    """,
    "odd_tensors": """
        class Spy(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *args, **kwargs):
                raise SystemExit("the job's code ran")
            @property
            def shape(self):
                raise SystemExit("the job's code ran")
        spy = torch.ones(6, MB).as_subclass(Spy)
        odd = [torch.eye(9).to_sparse(), torch.empty(99, MB, device="meta"), nn.LazyLinear(3), torch.empty(0)]
        odd += [torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)]
        odd += [torch.ones(4).to_mkldnn(), torch.ones(3, dtype=torch.cfloat).conj()]
        with torch._subclasses.FakeTensorMode():
            odd.append(torch.ones(99, MB))
        run_out()
    """,
    "wrong_shape": """
        class Outer(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(8, 16), nn.Linear(32, 4))
            def forward(self, batch):
                other = torch.ones(3)
                return self.body(batch["x"])  # fails
        Outer()({"x": torch.ones(2, 8), "labels": torch.ones(2, dtype=torch.long)})
    """,
}

PADDLE = """
    import paddle
    from paddle import nn

    paddle.set_device("cpu")

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc, self.gelu, self.tanh = nn.Linear(8, 512), nn.GELU(), nn.Tanh()

        def forward(self, x, fail=False):
            x = self.fc(x)  # linear
            x = self.gelu(x)
            x = self.tanh(x)  # tanh
            x = x.sum(0)
            return paddle.empty([1 << 58]) if fail else x.sum()
"""

PADDLE_JOBS = {
    "first_step": """
        data = paddle.ones([9, 1 << 20])  # data
        half = data[:4]
        Net()(paddle.randn([4096, 8]), fail=True)
    """,
    "late_step": """
        net = Net()
        for step in range(5):
            net(paddle.randn([4096, 8]), fail=step == 3).backward()
    """,
    "wrong_shape": """
        Net()(paddle.ones([2, 9]))
    """,
}

"""Ways in which scripts use a GPU. Each runs dry as `python idioms.py NAME`, and trains for four steps."""

import copy
import sys

import numpy as np
import torch
from torch import distributions, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

IDIOMS = {}


def idiom(function):
    IDIOMS[function.__name__] = function
    return function


def noise(*shape):
    return torch.randn(*shape, device="cuda")


def train(model, loss, optimizer=torch.optim.Adam, steps=4):
    optimizer = optimizer(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def linear():
    return nn.Linear(64, 64).cuda()


@idiom
def sparse_gradients():
    tables = nn.ModuleList([nn.Embedding(9000, 64, sparse=True), nn.EmbeddingBag(9000, 64, sparse=True)])
    tables.cuda()
    rows = torch.randint(9000, (512, 20)).cuda()
    train(tables, lambda: sum(table(rows).sum() for table in tables), torch.optim.SparseAdam)


@idiom
def sparse_matrices():
    edges = torch.sparse_coo_tensor(torch.randint(500, (2, 4000)), torch.ones(4000), (500, 500)).coalesce()
    matrices = edges.cuda(), edges.to_sparse_csr().cuda(), (noise(500, 500) > 1).float().to_sparse()
    model = linear()
    train(model, lambda: sum((matrix @ model(noise(500, 64))).sum() for matrix in matrices))


@idiom
def data_parallel():
    model = nn.DataParallel(nn.Linear(64, 64)).cuda()
    train(model, lambda: model(torch.randn(32, 64)).sum())


@idiom
def seeds_and_devices():
    torch.cuda.manual_seed_all(0)
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert torch.cuda.get_device_name(0) == "NVIDIA H200"
    model = nn.Linear(64, 64).to(torch.device("cuda:0"))
    assert model.weight.device == torch.device("cuda", 0)
    with torch.cuda.device(0), torch.random.fork_rng():
        train(model, lambda: model(torch.randn(4, 64, generator=generator, device="cuda")).sum())


@idiom
def legacy_types():
    model, kind = linear(), torch.cuda.FloatTensor
    train(model, lambda: (model(kind(np.ones((8, 64)))).type(kind) * noise(1).new(8, 1).zero_()).sum())


@idiom
def default_tensor_type():
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    model = nn.Linear(64, 64)
    assert model.weight.is_cuda
    train(model, lambda: model(torch.randn(4, 64)).sum())


@idiom
def torchscript():
    model = torch.jit.script(linear())
    train(model, lambda: model(noise(4, 64)).sum())


@idiom
def validated_distributions():
    model = linear()

    def loss():
        scores = model(noise(16, 64))
        choices, normal = distributions.Categorical(logits=scores), distributions.Normal(scores, scores.exp())
        actions = choices.sample()
        assert actions.cpu().numpy().max() < 64
        return choices.log_prob(actions).mean() + normal.log_prob(normal.rsample()).mean()

    train(model, loss)


@idiom
def lazy_and_normed_weights():
    norms = nn.utils.parametrizations
    convolutions = norms.spectral_norm(nn.Conv2d(3, 8, 3)), norms.weight_norm(nn.Conv2d(8, 8, 3))
    model = nn.Sequential(*convolutions, nn.InstanceNorm2d(8), nn.Flatten(), nn.LazyLinear(512)).cuda()
    model(noise(2, 3, 32, 32))
    nn.init.orthogonal_(model[-1].weight)
    nn.init.trunc_normal_(model[-1].bias)
    train(model, lambda: model(noise(2, 3, 32, 32)).sum())


@idiom
def checkpointing():
    model = nn.Sequential(linear(), nn.Dropout(), linear(), nn.Dropout())

    def loss():
        x = noise(64, 64).requires_grad_()
        with torch.autocast("cuda"):
            x = checkpoint(model, x, use_reentrant=True)
            return checkpoint_sequential(model, 2, x, use_reentrant=False).sum()

    train(model, loss)


@idiom
def saving_on_the_host():
    model = linear()
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        train(model, lambda: model(noise(4096, 64)).tanh().sum())


@idiom
def gradient_penalty():
    model, x = nn.Sequential(linear(), nn.Tanh()), noise(8, 64).requires_grad_()
    train(model, lambda: torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].norm())


@idiom
def custom_function():
    class Doubling(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, x):
            assert x.dtype == torch.float32
            return 2 * x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(context, gradient):
            assert gradient.is_cuda
            return gradient * torch.full([1], 2.0, device=gradient.device)

    model = linear()
    train(model, torch.autocast("cuda")(lambda: Doubling.apply(model(noise(4, 64))).sum()))


@idiom
def fourier_and_linear_algebra():
    model = linear()

    def loss():
        x = torch.fft.irfft2(torch.fft.rfft2(model(noise(64, 64))))
        square = x @ x.T + torch.eye(64).cuda()
        return torch.linalg.svd(x)[1].sum() + torch.linalg.solve(square, x).sum() + torch.logdet(square)

    train(model, loss)


@idiom
def matching_on_the_host():
    model = nn.Linear(64, 4).cuda()

    def loss():
        boxes, targets = model(noise(100, 64)).sigmoid(), torch.rand(7, 4).cuda()
        assert (boxes >= 0).all()
        costs = torch.cdist(boxes, targets, p=1).detach().cpu().numpy()
        assert np.isfinite(costs).all()
        return functional.l1_loss(boxes[torch.as_tensor(costs.argmin(0))], targets)

    train(model, loss)


@idiom
def padded_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, batch_first=True), 2).cuda()
    padding = (torch.arange(20) >= torch.tensor([[20], [9], [15]])).cuda()
    train(model, lambda: model(noise(3, 20, 64), src_key_padding_mask=padding).sum())
    with torch.no_grad():
        assert model.eval()(noise(3, 20, 64), src_key_padding_mask=padding).shape == (3, 20, 64)


@idiom
def packed_sequences():
    model, lengths = nn.LSTM(32, 64, 2, dropout=0.1).cuda(), torch.tensor([5, 30, 12]).cuda()

    def loss():
        model.flatten_parameters()
        packed = nn.utils.rnn.pack_padded_sequence(noise(35, 3, 32), lengths.cpu(), enforce_sorted=False)
        padded, _ = nn.utils.rnn.pad_packed_sequence(model(packed)[0])
        assert padded.shape == (30, 3, 64)
        return padded.sum()

    train(model, loss)
    assert copy.deepcopy(model).weight_hh_l0.is_cuda


@idiom
def meta_device():
    with torch.device("meta"):
        model = nn.Linear(4096, 4096)
    model.to_empty(device="cuda").bfloat16().reset_parameters()
    train(model, lambda: model(noise(4, 4096).bfloat16()).sum())


@idiom
def searches_and_sorts():
    model = linear()

    def loss():
        totals = model(noise(256, 64)).softmax(-1).cumsum(-1)
        found = torch.searchsorted(totals.detach(), torch.rand(256, 128).cuda()).clamp(max=63)
        return totals.gather(1, found).sort()[0].sum() + totals.median() + found.unique().sum()

    train(model, loss)


if __name__ == "__main__":
    IDIOMS[sys.argv[1]]()

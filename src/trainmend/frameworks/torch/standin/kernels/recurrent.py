"""Recurrent layers through cuDNN, and the fused cells that CUDA uses step by step."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.bench import Bench, kernel
from trainmend.frameworks.torch.standin.kernels.choices import choice
from trainmend.frameworks.torch.standin.kernels.recurrent_workspace import (
    Network,
    dropout_state_bytes,
    reserve_bytes,
    workspace_bytes,
)
from trainmend.frameworks.torch.standin.kernels.reductions import stage
from trainmend.frameworks.torch.standin.ledger import books

aten = torch.ops.aten
_MODES = {aten.rnn_relu: 0, aten.rnn_tanh: 1, aten.lstm: 2, aten.gru: 3}  # as cuDNN numbers them
_LSTM = 2
_AUTOCAST = torch._C.DispatchKeySet(torch._C._dispatch_key_parse("AutocastPrivateUse1"))
# PyTorch makes one for each device, and keeps it to the end of the run.
_dropout_states: dict[Card, Tensor] = {}


class _HalfWeights(torch.autograd.Function):
    """Autocast copies a network's weights into one float16 buffer, on every call."""

    @staticmethod
    def forward(context: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        sizes = [each.numel() for each in weights]
        parts = weights[0].new_empty(sum(sizes), dtype=torch.float16).split(sizes)
        return tuple(part.view(each.shape) for part, each in zip(parts, weights, strict=True))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return gradients  # the engine casts them back


def _choose(op: OpOverload, card: Card, x: Tensor, *args: Any) -> Any:
    supported = x.dtype != torch.bfloat16 or card.capability >= (8, 0)
    if not (torch.backends.cudnn.enabled and supported and x.numel()):
        return op._op_dk(DispatchKey.CompositeImplicitAutograd, x, *args)
    batch_sizes: list[int] = []
    if op._overloadname == "data":
        batch_sizes, args = args[0].tolist(), (*args[1:], False)
    state, weights, _, layers, dropout, training, bidirectional, batch_first = args
    mode = _MODES[op.overloadpacket]
    h, c = state if mode == _LSTM else (state, None)
    if (
        training
        and dropout
        and not (card in _dropout_states and books.ledger.block_of(_dropout_states[card]))
    ):
        _dropout_states[card] = x.new_empty(dropout_state_bytes(card), dtype=torch.uint8)
    # `flatten_parameters` leaves bfloat16 weights apart, so cuDNN gathers them on every call.
    flat = x.dtype != torch.bfloat16
    if torch.is_autocast_enabled("cuda") and x.dtype != torch.float64:
        if weights[0].dtype != torch.float16:
            # Reversed, as their gradients are cast back last to first.
            weights, flat = _HalfWeights.apply(*weights[::-1])[::-1], True
        # Arguments are evaluated last to first.
        c, h, x = c if c is None else c.half(), h.half(), x.half()
    hidden = (h if c is None else c).size(2)
    shape = mode, hidden, h.size(2) * (h.size(2) != hidden), layers, batch_first
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        # An empty buffer stands for weights that are in place already, and counted as parameters.
        operands = x, weights, len(weights) // h.size(0), x.new_empty(0) if flat else None, h, c
        results = aten._cudnn_rnn(*operands, *shape, dropout, training, bidirectional, batch_sizes, None)
    return results[: 3 if mode == _LSTM else 2]


for _packet in _MODES:
    for _op in _packet.input, _packet.data:
        choice(_op)(functools.partial(_choose, _op))


def _network(x: Tensor, h: Tensor, *options: Any) -> Network:
    mode, hidden, projection, layers, batch_first, dropout, training, bidirectional, batch_sizes = options
    return Network(
        gates=(1, 1, 4, 3)[mode],
        inputs=x.size(-1),
        hidden=hidden,
        projection=projection,
        layers=layers,
        directions=1 + bidirectional,
        steps=len(batch_sizes) or x.size(int(batch_first)),
        batch=h.size(1),
        tokens=x.numel() // x.size(-1),
        packed=bool(batch_sizes),
        dtype=str(x.dtype).removeprefix("torch."),
        training=training,
        dropout=bool(dropout) and layers > 1,
    )


def _by_step(tensor: Tensor, batch_first: bool) -> Tensor:
    return tensor.transpose(0, 1) if batch_first and tensor.dim() == 3 else tensor


@kernel(aten._cudnn_rnn.default)
def _forward(
    bench: Bench,
    x: Tensor,
    weights: list[Tensor],
    _: int,
    flat: Tensor | None,
    h: Tensor,
    c: Tensor | None,
    *args: Any,
) -> tuple[Tensor, ...]:
    network, batch_first = _network(x, h, *args[:9]), args[4]
    with bench.contiguous(_by_step(x, batch_first)) as x:
        y = bench.empty([*x.shape[:-1], h.size(2) * network.directions], x.dtype)
        states = [bench.empty([0] if each is None else each.shape, x.dtype) for each in (h, c)]
        gathered = bench.empty([network.parameters if flat is None else 0], x.dtype)
        workspace = bench.empty([workspace_bytes(network, bench.card, backward=False)], torch.uint8)
        reserve = bench.empty([reserve_bytes(network)], torch.uint8)
        bench.give(workspace)
    return _by_step(y, batch_first), *states, reserve, gathered


@kernel(aten._cudnn_rnn_backward.default)
def _backward(bench: Bench, x: Tensor, weights: list[Tensor], *args: Any) -> tuple[Any, ...]:
    h, c, y, dy, dh, dc = args[2:8]
    network, batch_first, mask = _network(x, h, *args[8:17]), args[12], args[-1]
    workspace = workspace_bytes(network, bench.card, backward=True)
    dy, dh, dc = (
        bench.empty(like.shape, x.dtype) if given is None and like is not None else given
        for given, like in ((dy, y), (dh, h), (dc, c))
    )
    x = _by_step(x, batch_first)
    with bench.contiguous(x), bench.contiguous(_by_step(dy, batch_first)):
        dx = bench.empty(x.shape, x.dtype)
        with bench.contiguous(dh), bench.contiguous(h if dc is None else dc):
            states = [None if each is None else bench.empty(each.shape, x.dtype) for each in (h, c)]
            bench.scratch(workspace)
    gradients = _weight_gradients(bench, x, weights, network, workspace) if mask[3] else []
    return _by_step(dx, batch_first), *states, gradients


def _weight_gradients(
    bench: Bench, x: Tensor, weights: Sequence[Tensor], network: Network, workspace: int
) -> list[Tensor]:
    """Views of one buffer; or copies out of it if the network lacks the biases that cuDNN always has."""
    with bench.contiguous(x):
        buffer = bench.empty([network.parameters], x.dtype)
        block = bench.empty([workspace], torch.uint8)
        sizes = [each.numel() for each in weights]
        if sum(sizes) == network.parameters:
            gradients = [
                part.view(each.shape) for part, each in zip(buffer.split(sizes), weights, strict=True)
            ]
            bench.give(block)
        else:
            gradients = [bench.empty(each.shape, x.dtype) for each in weights]
            bench.give(block, buffer)
    return gradients


@kernel(aten._thnn_fused_lstm_cell.default)
def _lstm_cell(bench: Bench, gates: Tensor, hidden_gates: Tensor, c: Tensor, *_: Any) -> tuple[Tensor, ...]:
    saved, h, c = (bench.empty(like.shape, like.dtype) for like in (gates, c, c))
    return h, c, saved


@kernel(aten._thnn_fused_lstm_cell_backward_impl.default)
def _lstm_cell_backward(
    bench: Bench, dh: Tensor | None, dc: Tensor | None, c: Tensor, _: Tensor, saved: Tensor, biased: bool
) -> tuple[Tensor | None, ...]:
    if dh is None and dc is None:
        return None, None, None
    gates, dc = (bench.empty(like.shape, like.dtype) for like in (saved, c))
    return gates, dc, _bias_gradient(bench, gates) if biased else None


@kernel(aten._thnn_fused_gru_cell.default)
def _gru_cell(bench: Bench, gates: Tensor, hidden_gates: Tensor, h: Tensor, *_: Any) -> tuple[Tensor, ...]:
    saved = bench.empty([h.size(0), 5 * h.size(1)], h.dtype)
    return bench.empty(h.shape, h.dtype), saved


@kernel(aten._thnn_fused_gru_cell_backward.default)
def _gru_cell_backward(bench: Bench, dh: Tensor, saved: Tensor, biased: bool) -> tuple[Tensor | None, ...]:
    batch, hidden = dh.shape
    results = [bench.empty([batch, count * hidden], dh.dtype) for count in (3, 3, 1)]
    return *results, *(_bias_gradient(bench, each) if biased else None for each in results[:2])


def _bias_gradient(bench: Bench, gates: Tensor) -> Tensor:
    result = bench.empty(gates.shape[1:], gates.dtype)
    stage(bench, gates, [0])
    return result

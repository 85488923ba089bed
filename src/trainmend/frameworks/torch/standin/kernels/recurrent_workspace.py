"""The reserve and the workspace that cuDNN asks for, to run a recurrent network.

cuDNN is closed: the sums were read off a sweep of 9.19 on an H200, which benchmarks/kernels.py replays.
"""

from typing import NamedTuple

from trainmend.cards import Card
from trainmend.sizes import MIB

_HEADER = 256
_GEMM_WORKSPACE = 8 * MIB  # for each layer and direction
_GENERATOR_STATES = 48 * 1024  # for each processor
_STEPS_AT_ONCE = 256
# By the number of gates:
_SAVED = {1: 1, 3: 6, 4: 5}  # values that a unit keeps of each step, for the backward pass
_WIDEST_PERSISTENT = {1: (384, 256), 3: (192, 128), 4: (192, 128)}  # forward, and backward
_PERSISTENT_BACKWARD = {1: 9, 3: 14, 4: 12}  # further values for each unit and step


class Network(NamedTuple):
    gates: int  # 4 for an LSTM, 3 for a GRU, 1 for a plain RNN
    inputs: int
    hidden: int
    projection: int
    layers: int
    directions: int
    steps: int
    batch: int
    tokens: int  # less than steps times batch if the sequences are packed
    packed: bool
    dtype: str
    training: bool
    dropout: bool

    @property
    def itemsize(self) -> int:
        return int(self.dtype[-2:]) // 8

    @property
    def cells(self) -> int:
        return self.layers * self.directions

    @property
    def output(self) -> int:
        return self.projection or self.hidden

    @property
    def states(self) -> int:
        """How many tensors one step hands to the next."""
        return 2 if self.gates == 4 else 1

    @property
    def parameters(self) -> int:
        """With biases, whether or not the network uses them."""
        fed = self.inputs + (self.layers - 1) * self.directions * self.output
        each = self.gates * self.hidden * (self.output + 2) + self.projection * self.hidden
        return self.directions * (self.gates * self.hidden * fed + self.layers * each)


def dropout_state_bytes(card: Card) -> int:
    return _GENERATOR_STATES * card.processors


def reserve_bytes(net: Network) -> int:
    if not net.training:
        return 0
    saved = _SAVED[net.gates] * net.hidden + (net.hidden + net.projection if net.projection else 0)
    between_layers = (net.layers - 1) * net.directions * net.hidden
    mask_bits = net.dropout * net.steps * net.batch * net.directions**2 * (net.layers - 1) * net.output
    return _HEADER + net.tokens * (net.cells * saved + between_layers) * net.itemsize + mask_bits // 8


def workspace_bytes(net: Network, card: Card, backward: bool) -> int:
    """A copy of the weights, and room for whichever pass of the chosen algorithm needs more."""
    persistent = _is_persistent(net, card, backward)
    values = max(_forward_values(net, persistent), net.training * _backward_values(net, persistent))
    weights = net.parameters - 2 * net.cells * net.gates * net.hidden
    lengths = 0 if net.packed else 8 * net.batch
    return _HEADER + lengths + _GEMM_WORKSPACE * net.cells + (weights + values) * net.itemsize


def _is_persistent(net: Network, card: Card, backward: bool) -> bool:
    """Whether one kernel runs all the steps. PyTorch asks for that for narrow or very regular layers."""
    if net.packed or net.projection or net.dtype not in ("float32", "float16"):
        return False
    if net.hidden <= _WIDEST_PERSISTENT[net.gates][backward]:
        return True
    return (
        (card.capability == (7, 0) or (card.capability >= (8, 0) and card.capability != (8, 6)))
        and net.dtype == "float16"
        and net.cells == 1
        and net.gates != 3
        and net.hidden <= 1024
        and net.batch <= 128
        and net.hidden % 128 == net.inputs % 128 == net.batch % 8 == 0
    )


def _forward_values(net: Network, persistent: bool) -> int:
    sequence, step, both_ways = net.tokens * net.hidden, net.batch * net.hidden, net.directions - 1
    gated = sequence if both_ways or persistent else min(sequence, _STEPS_AT_ONCE * step)
    values = net.directions * (net.gates * gated + 2 * both_ways * sequence)
    if persistent:
        values += 4 * net.gates * sequence + net.cells * step * (2 * net.states + both_ways)
    else:
        values += net.cells * step * (net.gates + 2 * (net.states - 1) + 2 * both_ways)
    if net.training and net.dropout and not both_ways:
        values += sequence
    if net.projection:
        values += net.directions * sequence
    return values + (0 if net.packed else _repacked_values(net))


def _backward_values(net: Network, persistent: bool) -> int:
    sequence, step, both_ways = net.tokens * net.hidden, net.batch * net.hidden, net.directions - 1
    values = net.directions**2 * net.tokens * max(net.inputs, net.hidden)
    values += net.cells * step * (2 * net.states + both_ways)
    if both_ways or persistent:
        values += net.directions * sequence * min(net.layers, 2)
        values += persistent * _PERSISTENT_BACKWARD[net.gates] * sequence
    else:
        values += sequence if net.layers == 1 else min(sequence, _steps_in_flight(net) * step)
        values -= net.cells * step
    if net.projection:
        values += net.directions * sequence
    return values + (0 if net.packed else 2 * _repacked_values(net))


def _repacked_values(net: Network) -> int:
    """Padded sequences are packed first: the input, the output, and the first and last states."""
    states = net.cells * net.batch * (net.output + (net.states - 1) * net.hidden)
    return net.tokens * (net.inputs + net.directions * net.output) + 2 * states


def _steps_in_flight(net: Network) -> int:
    """Layers that run one way overlap, each some steps behind the one before."""
    lag = 16 if net.batch <= 8 else 8 if net.batch <= 16 or net.steps >= 128 else 4 if net.batch <= 64 else 2
    return net.layers * lag + max(lag, 8)

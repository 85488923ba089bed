"""The reserve and the workspace that cuDNN asks for, to run a recurrent network."""

from typing import NamedTuple

from trainmend.cards import Card
from trainmend.sizes import MIB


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
    dtype: str
    training: bool
    dropout: bool

    @property
    def itemsize(self) -> int:
        return int(self.dtype[-2:]) // 8

    @property
    def parameters(self) -> int:
        """With biases, whether or not the network uses them."""
        state = self.projection or self.hidden
        fed = self.inputs + (self.layers - 1) * self.directions * state
        each = self.gates * self.hidden * (state + 2) + self.projection * self.hidden
        return self.directions * (self.gates * self.hidden * fed + self.layers * each)


def dropout_state_bytes(card: Card) -> int:
    return 2 * MIB


def reserve_bytes(network: Network) -> int:
    units = network.tokens * network.hidden * network.layers * network.directions * network.itemsize
    return network.training * (units * {1: 1, 3: 6, 4: 5}[network.gates] + 256)


def workspace_bytes(network: Network, card: Card) -> int:
    units = network.tokens * network.hidden * network.directions * network.itemsize
    return units * 15 + 16 * MIB

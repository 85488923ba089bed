"""Where an optimizer's state lives between updates."""

from collections.abc import Callable, Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from trainmend.frameworks.torch.storages import flat
from trainmend.frameworks.torch.updates.pieces import PIECE_BYTES, is_array, is_ordinary
from trainmend.frameworks.torch.updates.slices import laid_out_alike
from trainmend.frameworks.torch.updates.stock import State
from trainmend.sizes import KIB

SMALLEST = 64 * KIB  # below it, a mapping or a transfer costs more than it saves


class Store:
    """Leaves the state on the device. Subclasses keep it away from there."""

    away = False
    in_transit = 1  # pieces' worth of state that an update has on the device, besides what lives there

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.refusal: str | None = None  # why it takes no more

    def has_room(self, sizes: Sequence[int]) -> bool:
        return False

    def holds(self, tensor: Tensor) -> bool:
        return False

    def fetch(self, homes: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start to bring these to the device. What it returns gives the tensors to work on."""
        return lambda: homes

    def put(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        """Start to write each second tensor to its home, the first."""
        for home, value in pairs:
            if home is not value:
                home.copy_(value)

    def settle(self) -> None:
        """Wait until every home has its value, so that the job may read it."""

    def expect_reads(self) -> None:
        """The job may be about to read all of the state."""

    def bring_back(self, state: State) -> None:
        """Make one weight's state fit for a plain update."""

    def close(self) -> None:
        """What it holds stays valid."""

    def _allocate(self, like: Tensor) -> Tensor:
        raise NotImplementedError

    def is_worth_it(self, size: int) -> bool:
        return size >= SMALLEST

    def wants(self, value: object) -> TypeGuard[Tensor]:
        return (
            self.away
            and is_array(value)
            and is_ordinary(value)
            and value.device == self.device
            and self.is_worth_it(value.nbytes)
            and not self.holds(value)
            and laid_out_alike(value, [])
        )

    def can_take(self, value: object) -> TypeGuard[Tensor]:
        """Not one whose memory the job shares on purpose: with a flat buffer, or with other processes."""
        return self.wants(value) and value._base is None and not (value.is_cpu and value.is_shared())

    def home_for(self, like: Tensor) -> Tensor | None:
        """Unwritten room for such a tensor. Having none is no error: the state is as good on the device."""
        if self.refusal is None and self.wants(like):
            try:
                return self._allocate(like)
            except (OSError, RuntimeError) as error:
                self.refusal = f"the optimizer's state cannot be kept on the host: {error}"
        return None

    def take(self, value: object) -> None:
        """Move a tensor here, and leave it the same object: a loaded checkpoint may still refer to it."""
        if not self.can_take(value) or (home := self.home_for(value)) is None:
            return
        length = max(1, PIECE_BYTES[self.device.type] // value.element_size())
        for pair in zip(flat(home).split(length), flat(value).split(length), strict=True):
            self.put([pair])
        self.settle()
        value.data = home

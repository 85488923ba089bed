"""What autograd holds in place of a tensor that it saves for backward."""

import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, UntypedStorage

from trainmend.frameworks.torch.calls import Block
from trainmend.frameworks.torch.storages import Geometry, set_data


def _modified(tensor: Tensor, shape: Sequence[int], version: int) -> RuntimeError:
    """Autograd does not check the version of a tensor that a hook has packed, so that falls to us."""
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: [{tensor.type()} {list(shape)}] is at version {tensor._version}; "
        f"expected version {version} instead."
    )


class Held:
    """A weight or a buffer. Most saved tensors are, and they need none of the care that `Saved` takes."""

    __slots__ = ("_tensor", "_version")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version = tensor, tensor._version

    def check_version(self) -> None:
        if self._tensor._version != self._version:
            raise _modified(self._tensor, self._tensor.shape, self._version)

    def tensor(self) -> Tensor:
        return self._tensor


class Saved:
    """Either holds its tensor, or names a block that the scheduler may drop and replay."""

    __slots__ = (
        "__weakref__",
        "_geometry",
        "_tensor",
        "_version",
        "block",
        "on_release",
        "origin",
        "position",
    )

    def __init__(self, tensor: Tensor) -> None:
        self.block: Block | None = None
        self.on_release: Callable[[Block | None, int], None] | None = None
        self.position = 0
        self._geometry: Geometry | None = None
        self._version = tensor._version
        node = tensor.grad_fn
        # An output that held itself through its own node would never be freed.
        self._tensor = tensor if node is None else tensor.detach()
        is_output = node is not None and node._sequence_nr() == torch._C._autograd._get_sequence_nr() - 1
        # Autograd keeps an input itself, and so would see `tensor.data = other`.
        self.origin = None if is_output or isinstance(tensor, torch.nn.Parameter) else weakref.ref(tensor)

    def __del__(self) -> None:
        if self.on_release:
            self.on_release(self.block, self.position)

    def entrust(self, block: Block) -> None:
        """Let go of the storage. An empty alias stays, which shares the tensor's version counter."""
        if self._geometry is None:  # once only: inside a dispatch mode, an alias gets a new counter
            self._tensor = self._tensor.detach()
        self._geometry = Geometry.of(self._tensor)
        set_data(self._tensor, self._tensor.new_empty(0))
        self.block = block
        block.savers.append(weakref.ref(self))

    def take_back(self, storage: UntypedStorage) -> None:
        assert self._geometry is not None
        self.hold(self._geometry.on(storage))

    def hold(self, data: Tensor) -> None:
        if self._tensor is not data:
            set_data(self._tensor, data)
        self.block = None

    def check_version(self) -> None:
        if self._tensor._version != self._version:
            shape = self._geometry.shape if self.block and self._geometry else self._tensor.shape
            raise _modified(self._tensor, shape, self._version)

    def tensor(self, storage: UntypedStorage | None = None) -> Tensor:
        if storage is None or self._geometry is None:
            return self._tensor
        tensor = self._tensor.detach()
        set_data(tensor, self._geometry.on(storage))
        return tensor

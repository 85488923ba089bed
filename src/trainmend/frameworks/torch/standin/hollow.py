"""Large tensors on the host that hold no data either: weights before they move, and random inputs.

Their pages are never touched, so a model of any size is built at once. One that the script really reads,
or writes data to, is filled first.
"""

import torch
from torch import Tensor, UntypedStorage

from trainmend.frameworks.torch.standin.contents import UNTOUCHED, Cell, Operand, value_of
from trainmend.frameworks.torch.standin.device import HOST, Layout
from trainmend.frameworks.torch.standin.ledger import Memory, attach, memory_of
from trainmend.sizes import GIB, MIB

FEWEST_FLOATS, FEWEST_INTEGERS = 1 << 14, 1 << 25
_OWN_ADDRESSES = 8 * GIB  # beyond this they overlap: Windows and some clusters charge for untouched pages
_STAGGER, _STAGGERED = 64, 64 * MIB


class _Pages:
    def __init__(self) -> None:
        self.private = 0
        self.shared = UntypedStorage(0)
        self.offset = 0
        self.files: list[range] = []


_pages = _Pages()


class _Private(Memory):
    __slots__ = ("size",)

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.size = cell.size
        _pages.private += self.size

    def __del__(self) -> None:
        if _pages is not None:  # the interpreter may be on its way out
            _pages.private -= self.size


def is_large(elements: int, dtype: torch.dtype) -> bool:
    return elements >= (FEWEST_FLOATS if dtype.is_floating_point else FEWEST_INTEGERS)


def storage(cell: Cell) -> UntypedStorage:
    if cell.size < MIB or _pages.private + cell.size <= _OWN_ADDRESSES:
        return attach(UntypedStorage(cell.size), _Private(cell))
    if _pages.shared.nbytes() < cell.size + _STAGGERED:
        _pages.shared = UntypedStorage(cell.size + _STAGGERED)
    _pages.offset = (_pages.offset + _STAGGER) % _STAGGERED  # tied weights are known by their address
    return attach(_pages.shared[_pages.offset : _pages.offset + cell.size], Memory(cell))


def note_file(mapped: UntypedStorage) -> None:
    """A checkpoint has been mapped. Its weights need never be read."""
    _pages.files.append(range(mapped.data_ptr(), mapped.data_ptr() + mapped.nbytes()))
    mapped.span = _Span(_pages.files[-1])  # type: ignore[attr-defined]


class _Span:
    def __init__(self, addresses: range) -> None:
        self._forget = lambda files=_pages.files: files.remove(addresses)

    def __del__(self) -> None:
        self._forget()


def is_hollow(tensor: Tensor) -> bool:
    if not tensor.is_cpu:
        return False
    if memory_of(tensor):
        return True
    if _pages.files and tensor.layout is torch.strided and tensor.is_floating_point():
        whole = tensor.untyped_storage()
        if whole.nbytes() >= 16 * FEWEST_FLOATS and any(whole.data_ptr() in span for span in _pages.files):
            attach(whole, _Mapped(Cell(whole.nbytes())))
            return True
    return False


class _Mapped(Memory):
    """Its data is there, in a file, if the script wants it."""

    __slots__ = ()


def fill(tensor: Tensor) -> bool:
    """Make it an ordinary tensor. False if it has no pages of its own."""
    memory, whole = memory_of(tensor), tensor.untyped_storage()
    if isinstance(memory, _Private):
        layout = Layout((whole.nbytes() // tensor.itemsize,), (1,), 0, tensor.dtype)
        maker = memory.cell.maker
        if maker.startswith("ones") or not (maker.startswith("empty") or whole.nbytes() > UNTOUCHED):
            with torch._C._DisableTorchDispatch():
                layout.on(whole).copy_(value_of(Operand(memory.cell, layout)))
    elif not isinstance(memory, _Mapped):
        return memory is None
    del whole.dry  # type: ignore[attr-defined]
    return True


def filled_if_small(tensor: Tensor) -> Tensor:
    if tensor.device == HOST and not is_large(
        tensor.untyped_storage().nbytes() // tensor.itemsize, tensor.dtype
    ):
        fill(tensor)
    return tensor


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself if it holds data or can, and otherwise a copy that does."""
    memory = memory_of(tensor)
    if memory is None or (
        tensor.is_cpu and not memory.is_weight and _is_much_of_storage(tensor) and fill(tensor)
    ):
        return tensor
    if isinstance(memory, _Mapped):
        return tensor
    values = value_of(Operand(memory.cell, Layout.of(tensor)))
    return values if memory.cell.data is None else values.clone()


def _is_much_of_storage(tensor: Tensor) -> bool:
    return tensor.untyped_storage().nbytes() <= max(64 * MIB, 4 * tensor.nbytes)

"""What PyTorch's tensors and graphs take, for the leak alarm and for a job whose memory has run out."""

import functools
import gc
import sys
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from trainmend.frameworks.torch import adapter
from trainmend.frameworks.torch.doorway import MODULES
from trainmend.frameworks.torch.lookout.origins import Origins
from trainmend.frameworks.torch.modes import WITNESSES
from trainmend.frameworks.torch.saved import Held, Saved
from trainmend.lookout.holdings import look_after
from trainmend.lookout.objects.arrays import dtype_name
from trainmend.lookout.objects.library import HOST, Block
from trainmend.lookout.post import Post

if TYPE_CHECKING:
    from trainmend.lookout.scene.card_users import Card

_C: Any = torch._C
_PLAIN = _C.TensorBase  # a subclass's own properties are the job's code
_RAW = "_raw_saved_"


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: Any) -> tuple[str, ...]:
    return tuple(name for base in kind.__mro__ for name in vars(base) if name.startswith(_RAW))


class Tensors:
    name = "torch"
    # Older releases show a saved tensor only by unpacking it, which may run a checkpoint's forward again.
    shows_saved = hasattr(_C._autograd.SavedTensor, "data")

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._cards: list[int] = []

    def block_of(self, tensor: Tensor, maker: Any = None) -> Block | None:
        if not _has_memory(tensor):
            return None
        base = _PLAIN._base.__get__(tensor)
        whole = base if base is not None and _has_memory(base) else tensor
        shape, dtype = tuple(_PLAIN.size(whole)), _PLAIN.dtype.__get__(whole)
        block = self._on(_PLAIN.untyped_storage(tensor), shape, dtype, self.node_of(whole) or maker)
        if block and _PLAIN.nbytes.__get__(tensor) != block.size and not block.made_at:
            return block._replace(is_whole=False)
        return block

    def gradient_of(self, tensor: Tensor) -> Any:
        return _PLAIN.grad.__get__(tensor) if _PLAIN.is_leaf.__get__(tensor) else None

    def node_of(self, tensor: Tensor) -> Any:
        try:
            return _PLAIN.grad_fn.__get__(tensor)
        except RuntimeError:  # a view that was made without gradients, and changed with them
            return None

    def parents_of(self, node: Any) -> list[Any]:
        return [parent for parent, _ in node.next_functions]

    def identity_of(self, node: Any) -> Hashable:
        return id(node)

    def saved_by(self, node: Any) -> Iterator[Block]:
        kind: Any = type(node)
        for name in _saved_names(kind) if self.shows_saved else ():
            try:
                raw = getattr(node, name)
                kept = [each.data for each in (raw if isinstance(raw, tuple) else (raw,)) if each is not None]
            except RuntimeError:  # backward has freed them
                continue
            maker = node if name.startswith((f"{_RAW}result", f"{_RAW}output")) else None
            yield from (block for each in kept if (block := self._unwrapped(each, maker)))

    def strays(self) -> Iterator[Any]:
        for birth in list(self._origins.births.values()):
            storage = birth.storage()
            if storage is not None and (block := self._on(storage, birth.shape, birth.dtype, None)):
                yield block
        # An instance refers to its class. Unlike `gc.get_objects`, this makes no list of the whole process.
        found = gc.get_referrers(Tensor, Parameter, Saved)
        yield from (block for each in found if type(each) is Saved and (block := self._unwrapped(each, None)))
        tensors = (each for each in found if type(each) is Tensor or type(each) is Parameter)
        yield from sorted(tensors, key=_PLAIN.numel, reverse=True)  # there may not be time for them all

    def allocated(self) -> dict[str, int]:
        return {f"cuda:{index}": _current(index, "allocated_bytes") for index in self._cards_in_use()}

    def room_on(self, device: str) -> int | None:
        if device == HOST:
            return adapter.left_of_budget("cpu")
        if not device.startswith("cuda:"):
            return None
        index = int(device.removeprefix("cuda:"))
        free, total = torch.cuda.mem_get_info(index)
        fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(index)
        pool = min(free + _current(index, "reserved_bytes"), int(fraction * total))
        room, budgeted = pool - _current(index, "allocated_bytes"), adapter.left_of_budget("cuda")
        return room if budgeted is None else min(room, budgeted)

    def card(self) -> "Card | None":
        from trainmend.lookout.scene.card_users import Card

        if not (cards := self._cards_in_use()):
            return None
        reserved, index = max((_current(index, "reserved_bytes"), index) for index in cards)
        uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
        try:
            free, total = torch.cuda.mem_get_info(index)
        except RuntimeError:  # the context is broken
            return Card(uuid and f"GPU-{uuid}", index, reserved)
        return Card(uuid and f"GPU-{uuid}", index, reserved, total - free)

    def compiles(self) -> bool:
        frames = sys.modules.get("torch._dynamo.convert_frame")
        return frames is not None and getattr(frames, "FRAME_COUNTER", 1) > 0

    def _cards_in_use(self) -> list[int]:
        if not self._cards and torch.cuda.is_initialized():
            self._cards = [i for i in range(torch.cuda.device_count()) if _current(i, "reserved_bytes")]
        return self._cards if torch.cuda.is_initialized() else []  # which it is not after a fork

    def _unwrapped(self, kept: Any, maker: Any) -> Block | None:
        """What autograd keeps is a tensor, or whatever a hook has made of one."""
        if type(kept) is Saved and kept.block:
            storage, geometry = kept.block.storage(), kept._geometry
            if storage is None or geometry is None:  # it has been dropped
                return None
            return self._on(storage, tuple(geometry.shape), geometry.dtype, maker)
        tensor = kept._tensor if type(kept) in (Saved, Held) else kept
        return self.block_of(tensor, maker) if issubclass(type(tensor), Tensor) else None

    def _on(
        self, storage: UntypedStorage, shape: tuple[int, ...], dtype: torch.dtype, node: Any
    ) -> Block | None:
        size, device = storage.nbytes(), str(storage.device)
        if not size or device == "meta":
            return None
        if birth := self._origins.births.get(id(storage)):
            shape, dtype, place = birth.shape, birth.dtype, birth.place
        else:
            place = self._origins.by_node(node)
        if not (is_whole := torch.Size(shape).numel() * dtype.itemsize == size):
            shape = (size // dtype.itemsize,)
        return Block(device, storage.data_ptr(), size, shape, dtype_name(dtype), place, is_whole)


def _has_memory(tensor: Tensor) -> bool:
    """Not a wrapper such as DTensor: what it wraps is a tensor too."""
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_strided = not is_wrapper and _PLAIN.layout.__get__(tensor) is torch.strided
    is_plain = is_strided and not (_PLAIN.is_nested.__get__(tensor) or torch._is_functional_tensor(tensor))
    return is_plain and _C._has_storage(tensor) and not _C._functorch.is_functorch_wrapped_tensor(tensor)


def _current(index: int, figure: str) -> int:
    return int(_C._cuda_memoryStats(index)[figure]["all"]["current"])


def install(post: Post) -> None:
    origins = Origins(post)
    WITNESSES.append(origins.witness)
    MODULES.add(origins.around_modules)
    look_after(post, Tensors(origins))

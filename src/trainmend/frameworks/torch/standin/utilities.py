"""Parts of PyTorch that reach CUDA by a way of their own, redone for the stand-in."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import DataParallel
from torch.utils._pytree import tree_leaves, tree_map_only

from trainmend.frameworks.torch.standin.device import CARD


def install() -> None:
    DataParallel.forward = _on_first_card  # type: ignore[method-assign, assignment]
    vars(torch)["set_default_tensor_type"] = _set_default_tensor_type
    saver = torch.autograd.graph.save_on_cpu
    construct = saver.__init__
    saver.__init__ = lambda self, *_, **__: construct(self, pin_memory=False)  # type: ignore[method-assign]


def _on_first_card(parallel: DataParallel[Any], *args: Any, **kwargs: Any) -> Any:
    """It computes its share of the batch, and gathers the results of all."""
    cards, axis = max(1, len(parallel.device_ids)), parallel.dim
    sizes = [each.size(axis) for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.dim()]
    batch = sizes[0] if sizes else cards

    def share(tensor: Tensor) -> Tensor:
        return (tensor.chunk(cards, axis)[0] if tensor.dim() else tensor).to(CARD)

    def gathered(tensor: Tensor) -> Tensor:
        whole = torch.cat([torch.atleast_1d(tensor)] * cards, axis)
        per_sample = tensor.dim() and tensor.size(axis) == -(-batch // cards)
        return whole.narrow(axis, 0, batch) if per_sample else whole

    args, kwargs = tree_map_only(Tensor, share, (args, kwargs))
    result = parallel.module(*args, **kwargs)
    return tree_map_only(Tensor, gathered, result) if cards > 1 else result


def _set_default_tensor_type(kind: Any) -> None:
    on_card = ".cuda." in kind if isinstance(kind, str) else kind.is_cuda
    name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
    torch.set_default_dtype(getattr(torch, name).dtype)
    torch.set_default_device("cuda" if on_card else None)

"""Which parts of a model are worth compiling, and which of them are alike."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_LAYERS = range(2, 33)  # with weights: fewer leave nothing to fuse, and more are too much to keep or redo
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """The largest repeated submodules that are not themselves a stack of blocks."""
    counts = Counter(map(_family, model.modules()))

    def search(parent: nn.Module) -> Iterator[nn.Module]:
        stacked = _is_stack(parent)
        for child in parent.children():
            if (stacked or counts[_family(child)] > 1) and _is_block(child):
                yield child
            else:
                yield from search(child)

    return list(search(model))


def structure(block: nn.Module) -> Hashable:
    return tuple(map(type, block.modules())), tuple(weight.shape for weight in block.parameters())


def signature(value: Any) -> object:
    """What compiled code is specialised to, of an argument. Dynamo's guards see to the rest."""
    if isinstance(value, Tensor):
        if type(value) not in (Tensor, nn.Parameter) or value.is_nested or value.layout != torch.strided:
            return type(value)
        return value.shape, value.stride(), value.dtype, value.device, value.requires_grad
    if isinstance(value, list | tuple):
        return tuple(map(signature, value))
    return type(value)


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, name) or getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)


def compiled_by_job(model: nn.Module) -> bool:
    return any(
        module._compiled_call_impl is not None
        or "get_compiler_config" in vars(module)
        or hasattr(module.forward, "get_compiler_config")
        for module in model.modules()
        if not isinstance(module, torch.jit.ScriptModule)
    )


def _family(module: nn.Module) -> object:
    return tuple(map(type, module)) if type(module) is nn.Sequential else type(module)


def _layers(module: nn.Module) -> int:
    return sum(next(layer.parameters(recurse=False), None) is not None for layer in module.modules())


def _is_stack(module: nn.Module) -> bool:
    return (
        isinstance(module, nn.Sequential | nn.ModuleList)
        and len(set(map(type, module))) == 1
        and all(_layers(child) >= _LAYERS.start for child in module.children())
    )


def _is_block(module: nn.Module) -> bool:
    return (
        not isinstance(module, nn.ModuleList | nn.ModuleDict)
        and _layers(module) in _LAYERS
        and not any(_is_stack(part) or isinstance(part, torch.jit.ScriptModule) for part in module.modules())
        and all(type(weight) is nn.Parameter for weight in module.parameters())
    )

"""Other ways to save memory, each applied to a finished model from outside its script."""

import re
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint


class Checkpointing:
    """`torch.utils.checkpoint` around whole blocks, which is what timm's and Transformers' switches do."""

    def __init__(self, model, blocks, first=None, stride=1):
        self.blocks = [module for name, module in model.named_modules() if re.fullmatch(blocks, name)]
        if not self.blocks:
            raise LookupError(f"no module is named like {blocks}")
        for module in model.modules():
            if hasattr(getattr(module, "config", None), "use_cache"):
                module.config.use_cache = False  # a block that ran twice would fill its cache twice
        self.choose(first, stride)

    def choose(self, first, stride=1):
        for block in self.blocks:
            vars(block).pop("forward", None)
        for block in self.blocks[:first:stride]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def save_on_cpu(model):
    forward = model.forward

    def offloading(*args, **kwargs):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return forward(*args, **kwargs)

    model.forward = offloading


def compile_whole(model):
    model.compile(dynamic=False)


def wrap_in_rockmate(model, activations):
    """Rockmate traces a sample, so it is built at the first call. Its budget is for activations alone."""
    if not torch.cuda.is_available():
        raise RuntimeError("Rockmate 2 runs only on a CUDA GPU")
    import rockmate

    def build(*args, **kwargs):
        del model.forward
        wrapped = rockmate.Rockmate(model, kwargs or list(args), budget=activations)
        model.forward = wrapped.forward
        return wrapped(*args, **kwargs)

    model.forward = build


PEERS = {
    "checkpoint": Checkpointing,
    "save-on-cpu": save_on_cpu,
    "compile": compile_whole,
    "rockmate": wrap_in_rockmate,
}

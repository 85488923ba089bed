"""Optimizer updates that take less of the device's memory, and give the same bits."""

from trainmend.frameworks.torch.updates.thinning import thinned

__all__ = ["thinned"]

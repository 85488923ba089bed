"""`--fast`: the quicker memory layout, and compiled blocks where they pay. Both change rounding."""

from trainmend.frameworks.torch.fast.tuner import Fast

__all__ = ["Fast"]

"""Composite operators that choose differently on CUDA than they would for the stand-in.

A choice runs above autograd and below autocast. It gets the card, then the call's own arguments, with
stand-in tensors and perhaps without trailing defaults, and calls the operators that CUDA would.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._ops import OpOverload

Chooser = TypeVar("Chooser", bound=Callable[..., Any])
CHOICES: dict[OpOverload, Callable[..., Any]] = {}


def choice(*operators: OpOverload) -> Callable[[Chooser], Chooser]:
    """Register a function to be called as `function(card, *args, **kwargs)` in place of the operators."""

    def register(chooser: Chooser) -> Chooser:
        CHOICES.update(dict.fromkeys(operators, chooser))
        return chooser

    return register

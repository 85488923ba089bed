"""The order in which backward runs a graph that an earlier backward made, as for a gradient penalty.

The engine runs the ready node with the highest number first, and each thread numbers its own nodes. On a
GPU backward has a thread of its own, whose numbers lag. Here there is one thread, so they are set by hand.
"""

from collections.abc import Callable
from typing import Any

import torch

_next_number = torch._C._autograd._get_sequence_nr


class DeviceThread:
    def __init__(self) -> None:
        self._origin = _next_number()
        self._made = 0

    def differentiably(self, engine: Callable[[], Any]) -> Any:
        """Run a backward pass that makes a graph."""
        first = _next_number()
        gradients = engine()
        made = range(first, _next_number())
        nodes = {each.grad_fn for each in gradients or () if each is not None} - {None}
        new = set()
        while nodes:
            if (node := nodes.pop()) not in new and node._sequence_nr() in made:
                new.add(node)
                nodes.update(each for each, _ in node.next_functions if each is not None)
        # Once for the thread's own count, and once since the script's nodes have been pushed up by as much.
        start = self._origin + 2 * self._made
        for node in new:
            node._set_sequence_nr(start + node._sequence_nr() - first)
        self._made += len(made)
        return gradients

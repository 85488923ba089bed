"""A dispatch mode's mere presence changes a few of PyTorch's results. This undoes that.

benchmarks/operator_sweep.py finds such cases; run it on each new release of PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_C: Any = torch._C

# These backward formulas take another path when they see a mode, and round differently on it.
_MODE_SHY = {
    "CumprodBackward0", "LinalgDetBackward0", "MaskedFillBackward1", "MaxBackward1", "MedianBackward0",
    "MinBackward1", "NanmedianBackward0", "ProdBackward0", "ProdBackward1",
}  # fmt: skip
UNSEEN_BYTES_PER_ELEMENT = 16  # what such a formula may take, for each element of a tensor that it saved


def leave_if_shy(mode: object) -> bool:
    """Take our mode off for the rest of this backward node, if need be. Autograd puts it back after each."""
    shy = type(_C._current_autograd_node()).__name__ in _MODE_SHY
    if shy and _C._len_torch_dispatch_stack() == 1 and _C._get_dispatch_stack_at(0) is mode:
        _C._pop_torch_dispatch_stack(None)
    return shy


def faithful(kernel: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
    """Inside a mode, lazy conjugation is off, and kernels that use it (pinv, lstsq) give wrong answers."""
    if not (args and type(args[0]) in (torch.Tensor, torch.nn.Parameter) and args[0].dtype.is_complex):
        return kernel

    def with_conjugation(*args: Any, **kwargs: Any) -> Any:
        with (
            _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.Conjugate, False),
            _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.Negative, False),
        ):
            return kernel(*args, **kwargs)

    return with_conjugation

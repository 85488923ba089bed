"""Which part of a training step this thread is in."""

import torch


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def in_autograd_function() -> bool:
    """Only the forward of a custom autograd function turns forward-mode gradients off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_fake() -> bool:
    """As under a compiler's tracing or torch.export, where shapes may be symbols."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None

"""Replays batch normalisation from the statistics that it found, which is most of its time.

A kernel's order of arithmetic is not documented, and rounding depends on it. So for each shape the
likely orders are tried against the real kernel, on random numbers, and only an exact one is used.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from trainmend.frameworks.torch.calls import Shortcut
from trainmend.sizes import MIB

NAMES = ("native_batch_norm", "cudnn_batch_norm")
_CHANNELS_TRIED = 64  # two orders often agree on one channel's constants, but not on so many
_HALVES_TRIED = 1 << 23  # 16 bits hide a difference in all but one result of 65,536
_WORTHWHILE = 1 << 18  # elements
_COMPARED = 8 * MIB  # bytes at a time

# From weight, bias, mean and 1 / deviation, to those of `first * (x - mean) * second + bias`.
_Order = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor, Tensor]]
_ORDERS: tuple[_Order, ...] = (
    lambda w, b, m, s: (w, b, m, s),
    lambda w, b, m, s: (s, b, m, w),
    lambda w, b, m, s: (torch.ones_like(w), b, m, w * s),
    lambda w, b, m, s: (torch.ones_like(w), b - m * (w * s), torch.zeros_like(m), w * s),
    lambda w, b, m, s: (torch.ones_like(w), _fused(b, m, w * s), torch.zeros_like(m), w * s),
    lambda w, b, m, s: (torch.ones_like(w), _fused(b, m * w, s), torch.zeros_like(m), w * s),
)


def _fused(bias: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (bias.double() - first.double() * second.double()).to(bias.dtype)


def _apply(image: Tensor, first: Tensor, bias: Tensor, mean: Tensor, second: Tensor) -> Tensor:
    if image.is_cuda:
        return torch.batch_norm_elemt(image, first, bias, mean, second, 0.0)
    return torch.native_batch_norm(image, first * second, bias, mean, torch.ones_like(mean), False, 0.0, 0.0)[
        0
    ]


def _again(order: _Order, found: list[Tensor], image: Tensor, weight: Tensor, bias: Tensor, *_: Any) -> Any:
    return _apply(image, *order(weight, bias, found[0], found[1])), *(each.clone() for each in found)


class Normalisers:
    def __init__(self, make_room: Callable[[int], bool]) -> None:
        self._make_room = make_room
        self._orders: dict[Hashable, _Order | None] = {}

    def shortcut_to(self, kernel: Callable[..., Any], args: Sequence[Any], result: Any) -> Shortcut | None:
        """`kernel`, one of `NAMES`, has just given `result`."""
        image, weight, bias, _, _, training, *_ = args
        if not training or weight is None or bias is None or image.numel() < _WORTHWHILE:
            return None
        key = kernel, image.dtype, weight.dtype, image.shape, image.stride(), image.storage_offset()
        if key not in self._orders:
            self._orders[key] = None
            room = 2 * image.nbytes + 2 * max(_COMPARED, image[0].nbytes)
            if result[0].stride() == image.stride() and not image.storage_offset() and self._make_room(room):
                with contextlib.suppress(RuntimeError):  # no kernel for these types, or no memory after all
                    self._orders[key] = _exact_order(kernel, args)
        if (order := self._orders[key]) is None:
            return None
        found = [each.detach().clone() for each in result[1:]]
        share = 0.6 if not image.is_contiguous() else 0.15 if image.is_cuda else 0.3
        return Shortcut(functools.partial(_again, order, found), share)


def _exact_order(kernel: Callable[..., Any], args: Sequence[Any]) -> _Order | None:
    """Not tried on the job's own image: with a mean near zero, every order would pass."""
    like, their_weight, _, *statistics = args[:5]
    generator, orders = torch.Generator().manual_seed(0), list(_ORDERS)
    samples, channels, *pixels = like.shape

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(like.device)

    image = torch.empty_like(like).copy_(noise(samples, channels, *(1 for _ in pixels)))
    image.add_(noise(1, channels, *(1 for _ in pixels))).add_(noise(*pixels).to(like.dtype))
    rows = max(1, _COMPARED // image[0].nbytes)
    enough = max(_CHANNELS_TRIED / channels, _HALVES_TRIED / image.numel() if image.element_size() < 4 else 0)
    passed = 0  # by the order that is now first
    while orders and passed < enough:
        weight, bias = noise(2, channels).to(their_weight.dtype)
        spare = [None if each is None else each.clone() for each in statistics]
        output, mean, scale, *_ = kernel(image, weight, bias, *spare, *args[5:])
        while orders and not all(
            _same(_apply(part, *orders[0](weight, bias, mean, scale)), expected)
            for part, expected in zip(image.split(rows), output.split(rows), strict=True)
        ):
            del orders[0]
            passed = 0
        passed += 1
        del output
    return orders[0] if orders else None


def _same(actual: Tensor, expected: Tensor) -> bool:
    return actual.stride()[1:] == expected.stride()[1:] and torch.equal(actual, expected)

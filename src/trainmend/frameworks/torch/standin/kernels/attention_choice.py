"""Which kernel `scaled_dot_product_attention` takes on a card, and how its arguments are prepared for it."""

import math
import os
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _SDPBackend as Backend
from torch.nn.functional import pad

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.choices import choice
from trainmend.frameworks.torch.standin.kernels.geometry import HALVES

aten = torch.ops.aten
_ALIGNMENT = 8
_USUAL_ORDER = [Backend.FLASH_ATTENTION, Backend.EFFICIENT_ATTENTION, Backend.MATH, Backend.CUDNN_ATTENTION]
_SMALL_SHARED_MEMORY = {(8, 6), (8, 7), (8, 9), (12, 0), (12, 1)}


class Attention(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    dropout: float
    causal: bool
    grouped: bool

    @property
    def training(self) -> bool:
        return torch.is_grad_enabled() and any(each.requires_grad for each in self[:3])

    def is_fusable(self, groups: bool) -> bool:
        query, key, value = tensors = self[:3]
        if any(each.dim() != 4 or each.size(0) != query.size(0) or not each.size(2) for each in tensors):
            return False
        if any(each.stride(-1) != 1 for each in (*tensors, self.mask) if each is not None):
            return False
        if groups and self.grouped:
            return key.size(1) == value.size(1) and query.size(1) % key.size(1) == 0
        return query.size(1) == key.size(1) == value.size(1)


def _cudnn_can(card: Card, call: Attention) -> bool:
    strict = torch.are_deterministic_algorithms_enabled()
    if card.capability < (8, 0) or call.query.dtype not in HALVES or not call.is_fusable(groups=True):
        return False
    if strict and not torch.is_deterministic_algorithms_warn_only_enabled():
        return False
    if call.mask is not None and (call.mask.requires_grad or call.mask.dim() not in (2, 4)):
        return False
    sizes = call.query.size(3), call.value.size(3)
    largest = 256 if card.capability == (9, 0) else 128
    if max(sizes) > largest or any(size % _ALIGNMENT for size in sizes):
        return False
    return call.key.size(2) > 1 and not (call.query.size(2) == 1 and call.dropout)


def _flash_can(card: Card, call: Attention) -> bool:
    if card.capability < (8, 0) or call.query.dtype not in HALVES or not call.is_fusable(groups=True):
        return False
    size = call.query.size(3)
    if call.mask is not None or not size == call.key.size(3) == call.value.size(3) <= 256:
        return False
    if (
        card.capability in _SMALL_SHARED_MEMORY
        and call.training
        and size > 192
        and (size <= 224 or call.dropout)
    ):
        return False
    return not call.causal or call.query.size(2) == call.key.size(2)


def _efficient_can(card: Card, call: Attention) -> bool:
    dtype, ampere = call.query.dtype, card.capability >= (8, 0)
    if dtype not in (torch.float32, torch.float16) and not (ampere and dtype == torch.bfloat16):
        return False
    tensor_cores = ampere or (card.capability >= (7, 0) and dtype == torch.float16)
    alignment = 16 // dtype.itemsize if tensor_cores else 1
    return (
        call.is_fusable(groups=False)
        and call.query.size(3) == call.key.size(3)
        and call.query.size(3) % alignment == call.value.size(3) % alignment == 0
    )


def _order(card: Card) -> list[Backend]:
    asked = [Backend(each) for each in getattr(torch._C, "_get_sdp_priority_order", list)()]
    if asked and [each for each in asked if each in _USUAL_ORDER] != _USUAL_ORDER:
        return asked
    prefers_cudnn = torch.__version__ >= "2.9" and os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") != "1"
    return [Backend.CUDNN_ATTENTION] * (prefers_cudnn and card.capability[0] in (9, 10)) + _USUAL_ORDER


def select(card: Card, call: Attention) -> Backend:
    flags = torch.backends.cuda
    for backend in _order(card):
        if (
            (backend == Backend.CUDNN_ATTENTION and flags.cudnn_sdp_enabled() and _cudnn_can(card, call))
            or (backend == Backend.FLASH_ATTENTION and flags.flash_sdp_enabled() and _flash_can(card, call))
            or (backend == Backend.MATH and flags.math_sdp_enabled())
            or (
                backend == Backend.EFFICIENT_ATTENTION
                and flags.mem_efficient_sdp_enabled()
                and _efficient_can(card, call)
            )
        ):
            return backend
    raise RuntimeError("No available kernel. Aborting execution.")


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError(
            "Expected query, key, and value to have the same dtype, but got "
            f"query.dtype: {query.dtype} key.dtype: {key.dtype} and value.dtype: {value.dtype} instead."
        )
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(
            "Expected attn_mask dtype to be bool or float or to match query dtype, but got "
            f"attn_mask.dtype: {mask.dtype} and  query.dtype: {query.dtype} instead."
        )


def _aligned(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    if any(stride % _ALIGNMENT for stride in mask.stride()[:-1]):
        length = mask.size(-1)
        mask = pad(mask, (0, _ALIGNMENT - length % _ALIGNMENT)).narrow(-1, 0, length)
    return mask.expand(shape)


@choice(aten.scaled_dot_product_attention.default)
def _attention(
    card: Card,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    _check(query, key, value, attn_mask)
    call = Attention(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
    backend, mask = select(card, call), attn_mask
    if mask is not None and mask.dtype == torch.bool:
        hidden = torch.scalar_tensor(-math.inf, dtype=query.dtype, device=mask.device)
        mask = torch.where(mask, 0.0, hidden)
        del hidden
    if backend == Backend.CUDNN_ATTENTION:
        return aten._scaled_dot_product_cudnn_attention(
            query, key, value, mask, call.training, dropout_p, is_causal, scale=scale
        )[0]
    if backend == Backend.FLASH_ATTENTION:
        size = query.size(3)
        padded = [pad(each, (0, -size % _ALIGNMENT)) if size % _ALIGNMENT else each for each in call[:3]]
        result = aten._scaled_dot_product_flash_attention(*padded, dropout_p, is_causal, scale=scale)[0]
        return result.narrow(3, 0, size) if size % _ALIGNMENT else result
    if backend == Backend.EFFICIENT_ATTENTION:
        mask = mask if mask is None else _aligned(mask, (*query.shape[:3], key.size(2)))
        return aten._scaled_dot_product_efficient_attention(
            query, key, value, mask, call.training, dropout_p, is_causal, scale=scale
        )[0]
    return aten._scaled_dot_product_attention_math(
        query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )[0]

"""Attention, and the operators into which onnxruntime's optimiser fuses others."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import elementwise
from .base import Floats, Ints, Operators, Unsupported, chosen
from .reductions import gemm, layer_norm
from .windows import conv


def _attended(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float | None, causal: int
) -> Tensor:
    """On tensors shaped (N, heads, T, C). Groups of heads may share their keys and values."""
    k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
    if bias is not None and bias.dtype == torch.bool:
        bias = torch.zeros_like(bias, dtype=q.dtype).masked_fill(~bias, -torch.inf)
    if causal:
        bias = _plus(q.new_full((q.shape[2], k.shape[2]), -torch.inf).triu(1), bias)
    return F.scaled_dot_product_attention(q, k, v, bias, scale=scale or None)


def _plus(x: Tensor, *others: Tensor | None) -> Tensor:
    return sum((other for other in others if other is not None), x)


def _heads(x: Tensor, heads: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(2, (heads, -1)).transpose(1, 2)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
) -> Tensor:
    chosen({0: None}, softcap, "softcap")
    keys, values = _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    found = _attended(_heads(q, q_num_heads), keys, values, mask, scale, is_causal)
    return found if q.ndim == 4 else found.transpose(1, 2).flatten(2)


def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    added: Tensor | None = None,
    *,
    num_heads: int,
    scale: float | None = None,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Tensor:
    """The mask marks the keys that count, or gives their number for each sample."""
    if bias is not None:
        shifts = bias.split([part.shape[2] for part in (q, k, v)])
        q, k, v = q + shifts[0], k + shifts[1], v + shifts[2]
    if mask is not None:
        if mask.ndim == 1:
            mask = torch.arange(k.shape[1], device=k.device) < mask[:, None]
        left_out = (mask == 0).reshape(len(q), 1, -1, k.shape[1]).to(q.dtype)
        added = _plus(left_out * mask_filter_value, added)
    q, k, v = (_heads(part, num_heads) for part in (q, k, v))
    return _attended(q, k, v, added, scale, unidirectional).transpose(1, 2).flatten(2)


def projected_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    added: Tensor | None = None,
    *,
    qkv_hidden_sizes: Ints = (),
    **settings: Any,
) -> Tensor:
    if past is not None:
        raise Unsupported("a cache of past keys")
    q, k, v = (x @ weight).split(list(qkv_hidden_sizes) or weight.shape[1] // 3, 2)
    return multi_head_attention(q, k, v, bias, mask, added, **settings)


def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = _plus(x, skip, bias)
    return layer_norm(total, gamma, beta, epsilon=epsilon), None, None, total


def _activated(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        added: Tensor | None = None,
        *,
        activation: str = "Identity",
        activation_params: Floats = (),
        activation_alpha: float | None = None,
        activation_beta: float | None = None,
        **settings: Any,
    ) -> Tensor:
        given = activation_params or [
            n for n in (activation_alpha, activation_beta) if n is not None
        ]
        found = _plus(function(x, weight, bias, **settings), added)
        return chosen(elementwise.OPERATORS, activation, "activation")(found, *given)

    return run


def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transa: int = 0,
    transb: int = 0,
    transbatcha: int = 0,
    transbatchb: int = 0,
) -> Tensor:
    a, b = a.movedim(0, -2) if transbatcha else a, b.movedim(0, -2) if transbatchb else b
    return alpha * ((a.mT if transa else a) @ (b.mT if transb else b))


def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return elementwise.swish(x, alpha)


OPERATORS: Operators = MappingProxyType(
    {
        "Attention": attention,
        "com.microsoft.Attention": projected_attention,
        "MultiHeadAttention": multi_head_attention,
        "SkipLayerNormalization": skip_layer_norm,
        "FusedConv": _activated(conv),
        "FusedGemm": _activated(gemm),
        "FusedMatMul": fused_matmul,
        "BiasGelu": lambda x, bias: F.gelu(x + bias),
        "FastGelu": lambda x, bias=None: F.gelu(_plus(x, bias), approximate="tanh"),
        "QuickGelu": quick_gelu,
    }
)

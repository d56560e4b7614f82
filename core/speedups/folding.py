"""Folds each BatchNorm into the convolution before it, for passes in eval mode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import evaluating, frozen
from ..runtime.patching import Settings, changed
from ..runtime.precision import autocast, tf32
from ..runtime.seeding import rewound
from .layers import FoldedNorm
from .tracing import trace

Pairs = Sequence[tuple[str, str]]

# Within a block of `foldable`: its model, and the pairs that were found safe to fold.
_allowed = ContextVar[tuple[nn.Module | None, Pairs]]("foldable", default=(None, ()))


@torch.no_grad()
def folding(model: nn.Module, pairs: Pairs) -> Settings:
    """The settings, for `changed`, that fold the pairs as their weights now stand."""
    settings: Settings = []
    modules: Any = (map(model.get_submodule, names) for names in pairs)
    for layer, norm in modules:
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        weight, bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)
        settings += [(layer, "weight", weight), (layer, "bias", bias)]
        settings.append((norm, "__class__", FoldedNorm))
    return settings


@contextmanager
def in_eval_for_attack(model: nn.Module) -> Iterator[None]:
    """The model frozen and in eval mode for an attack; and folded, if it is `foldable`."""
    owner, pairs = _allowed.get()
    with evaluating(model), frozen(model), changed(folding(model, pairs if owner is model else ())):
        yield


@contextmanager
def foldable(model: nn.Module, example: Batch) -> Iterator[None]:
    """In the block `in_eval_for_attack` folds the model, if that changes none of its answers."""
    token = _allowed.set((model, _safe_pairs(model, example)))
    try:
        yield
    finally:
        _allowed.reset(token)


def _safe_pairs(model: nn.Module, example: Batch) -> Pairs:
    pairs = trace(model, example).pairs
    # A new BatchNorm does next to nothing, so a wrong fold would go unseen.
    norms: list[Any] = [model.get_submodule(name) for _, name in pairs]
    moved = [
        (tensor, "data", tensor.data + 0.3)
        for norm in norms
        for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        if tensor is not None
    ]
    device = example.x.device
    with torch.no_grad(), evaluating(model), changed(moved), autocast(device, False), tf32(False):
        with rewound(device):
            expected = logits(model, example)
        unfit = suppress(RuntimeError, TypeError, AttributeError)
        with unfit, rewound(device), changed(folding(model, pairs)):
            if agree(logits(model, example), expected):
                return pairs
    return ()


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((found - expected).abs().max() <= 1e-4 * expected.abs().max())

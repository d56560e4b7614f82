"""Keeps padding out of a model's statistics."""

from typing import Any

import torch
from torch import Tensor


def masked_norm(norm: Any, features: Tensor, valid: Tensor | None) -> Tensor:
    """What a BatchNorm would give if only the valid elements were there, with zeros elsewhere.

    `valid` broadcasts against the features, and has one channel.
    """
    if valid is None:
        return norm(features)
    if not norm.training:
        return torch.where(valid, norm(features), 0)
    features, dims = features.to(norm.weight.dtype), (0, *range(2, features.ndim))
    count = valid.expand_as(features[:, :1]).sum()
    mean = torch.where(valid, features, 0).sum(dims, keepdim=True) / count
    centred = torch.where(valid, features - mean, 0)
    variance = centred.square().sum(dims, keepdim=True) / count
    if norm.track_running_stats:
        with torch.no_grad():
            norm.num_batches_tracked.add_(1)
            unbiased = variance * count / (count - 1).clamp_min(1)
            norm.running_mean.lerp_(mean.flatten(), norm.momentum)
            norm.running_var.lerp_(unbiased.flatten(), norm.momentum)
    scale = norm.weight.view_as(mean) * (variance + norm.eps).rsqrt()
    return torch.where(valid, torch.addcmul(norm.bias.view_as(mean), centred, scale), 0)

"""Layers that the models of several modalities share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """(x − mean) / std for each channel, so that a budget is in the data's own units."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(list(mean), dtype=torch.float32))
        self.register_buffer("std", torch.tensor([value or 1.0 for value in std]).float())

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return (x - self.mean.view(shape)) / self.std.view(shape)


def blank(features: Tensor, valid: Tensor | None) -> Tensor:
    return features if valid is None else torch.where(valid, features, 0)


def mean_over_steps(features: Tensor, steps: Tensor | None) -> Tensor:
    """The mean of (N, steps, features) over the valid steps."""
    if steps is None:
        return features.mean(1)
    return blank(features, steps[..., None]).sum(1) / steps.sum(1, keepdim=True).clamp_min(1)

"""Layers that the models of several modalities share."""

import torch
from torch import Tensor, nn


def cropped(
    x: Tensor, scale: Tensor, shift: Tensor, mirror: Tensor, size: int, **sampling: str
) -> tuple[Tensor, Tensor]:
    """One square crop of all of each sample's planes, and the affine map that took it.

    `shift` is shaped (2, N), across and down, in halves of the side.
    """
    zero, across = torch.zeros_like(scale), torch.where(mirror, -scale, scale)
    affine = torch.stack([across, zero, shift[0], zero, scale, shift[1]], 1).view(-1, 2, 3)
    grid = nn.functional.affine_grid(affine, [len(x), 1, size, size], False)
    planes = nn.functional.grid_sample(x.flatten(1, -3), grid, align_corners=False, **sampling)
    return planes.view(*x.shape[:-2], size, size).clamp_(0, 1), affine


def blank(features: Tensor, valid: Tensor | None) -> Tensor:
    return features if valid is None else torch.where(valid, features, 0)


def mean_over_steps(features: Tensor, steps: Tensor | None) -> Tensor:
    """The mean of (N, steps, features) over the valid steps."""
    if steps is None:
        return features.mean(1)
    return blank(features, steps[..., None]).sum(1) / steps.sum(1, keepdim=True).clamp_min(1)

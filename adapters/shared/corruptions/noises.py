"""Gaussian, shot and impulse noise, drawn anew for each frame."""

import torch
from torch import Tensor

from toughen.core import Noise


def gaussian(frames: Tensor, sigma: float, noise: Noise) -> Tensor:
    return frames + sigma * noise.normal(frames)


def shot(frames: Tensor, photons: float, noise: Noise) -> Tensor:
    """Poisson counts, where white expects `photons`."""
    counts = [
        torch.poisson(photons * clip, generator)
        for clip, generator in zip(frames, noise.generators(frames), strict=True)
    ]
    return torch.stack(counts) / photons


def impulse(frames: Tensor, share: float, noise: Noise) -> Tensor:
    draws = noise.uniform(frames)
    return frames.masked_fill(draws < share / 2, 0).masked_fill(draws > 1 - share / 2, 1)

"""Ways to mix a sample A with a partner B, over time and space (after Kim et al., 2020).

Each mix is a map of B's share, from 0 to 1, that broadcasts against the batch.
"""

from typing import Literal, get_args

import torch
from torch import Tensor

from ..batch import SPACE, Batch, along, per_sample
from ..errors import ToughenError, listing

MixName = Literal[
    "temporal-cutmix", "3d-cutmix", "temporal-cutmixup", "3d-cutmixup", "subtle-mixup"
]


def partners(batch: Batch) -> Tensor:
    """A random permutation in which no sample is its own partner, unless it is alone."""
    order = torch.randperm(len(batch), device=batch.x.device)
    return order.roll(1)[order.argsort()]


def partner_share(
    batch: Batch, mix: MixName, gamma: float | None = None, dominant: bool = False
) -> Tensor:
    """Draw B's share for each sample.

    - CutMix: B inside a box that covers 1 − γ, and A outside it. The box has a uniform centre and
      is cropped at the edges. A temporal box spans whole frames.
    - CutMixUp: κA + (1 − κ)B with κ ~ Beta(2, 2). For half of the samples, the box is then
      overwritten with whichever of the two has the smaller weight.
    - SubtleMixUp, which has no published definition, is FadeMixUp near γ = 1: A's weight runs
      linearly in time from γ − a to γ + a, with a uniform within ±min(γ, 1 − γ).

    Args:
        gamma: By default uniform on [0, 1] for each sample, and on [0.8, 1] for SubtleMixUp.
        dominant: Whether A must keep at least half, because the mix keeps A's label.
    """
    if mix not in get_args(MixName):
        raise ToughenError(f"There is no mix {mix}; choose from {listing(get_args(MixName))}.")
    user, x = f"The mix {mix}", batch.x
    drawn, coin, slope, *three = torch.rand(6, len(batch), device=x.device, dtype=x.dtype)
    subtle = mix == "subtle-mixup"
    kept = 1 - drawn * (0.2 if subtle else 1) if gamma is None else torch.full_like(drawn, gamma)
    # The median of three uniform draws has the distribution Beta(2, 2).
    kappa = torch.stack(three).median(0).values if mix.endswith("up") else torch.ones_like(kept)
    if dominant:
        kappa = kappa.maximum(1 - kappa)
        kept = kept.maximum(1 - kept).maximum(torch.zeros_like(kept) if subtle else 0.5 / kappa)

    if subtle:
        time, last = batch.dim("T", user), (batch.lengths(user)[:, None] - 1).clamp_min(1)
        progress = torch.arange(x.shape[time], device=x.device) / last
        swing = (2 * slope - 1) * kept.minimum(1 - kept)
        return along(1 - kept[:, None] - swing[:, None] * (2 * progress.clamp_max(1) - 1), time, x)
    dims = batch.dims(f"T{SPACE}", user) if mix.startswith("3d") else ()
    box = _box(batch, dims or (batch.dim("T", user),), 1 - kept)
    if mix.endswith("cutmix"):
        return box.to(x.dtype)
    lighter = per_sample((kappa >= 0.5).to(x.dtype), x)
    return torch.where(box & per_sample(coin < 0.5, x), lighter, per_sample(1 - kappa, x))


def _box(batch: Batch, dims: tuple[int, ...], volume: Tensor) -> Tensor:
    x, side = batch.x, volume[:, None] ** (1 / len(dims))
    box = torch.ones((), dtype=torch.bool, device=x.device)
    for dim in dims:
        in_time = dim in batch.dims("T", "A mix")
        size = batch.lengths("A mix")[:, None] if in_time else x.shape[dim]
        position = (torch.arange(x.shape[dim], device=x.device) + 0.5) / size
        box = box & along((position - torch.rand_like(side)).abs() < side / 2, dim, x)
    return box

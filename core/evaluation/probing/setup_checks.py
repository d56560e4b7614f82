"""Signs that a mask or a budget isn't what the user meant, so that little gets attacked."""

import torch
from torch import Tensor

from ...batch import Batch
from ...runtime.rng import Noise
from ...threats.base import Threat
from ...threats.conversions import rms_change

# Inputs beyond this size aren't normalised, and this share of their spread is negligible.
LARGE, NEGLIGIBLE = 20, 0.002


def setup_counts(threat: Threat, batch: Batch) -> dict[str, int]:
    """For each finding, how many of the samples show it."""
    region = threat.bind(batch)
    anywhere = region.direction(Noise.keyed(0, batch).normal(region.x))
    empty = ~anywhere.flatten(1).any(1)
    counts = {"nothing-to-perturb": int(empty.sum())}
    if batch.valid is not None and batch.tokens is None:
        valid = batch.valid.expand_as(batch.x)
        ragged = (valid != valid[:1]).any() or (batch.mask is not None and batch.mask.ndim == 2)
        inverted = _varies(batch.x, ~valid) & ~_varies(batch.x, valid) & valid.flatten(1).any(1)
        counts["inverted-mask"] = (
            len(batch)
            if ragged and inverted.any() and (inverted | empty).float().mean() > 0.9
            else 0
        )
    if (change := rms_change(threat, batch)) is not None and threat.level < 1 <= batch.x.std(
        correction=0
    ):
        tiny = batch.x.abs().max() > LARGE and change.max() < NEGLIGIBLE * batch.x.std()
        whole = batch.x.equal(batch.x.round())
        counts["budget-below-resolution" if whole else "budget-units"] = len(batch) if tiny else 0
    return counts


def _varies(x: Tensor, among: Tensor) -> Tensor:
    low, high = x.where(among, torch.inf), x.where(among, -torch.inf)
    return low.flatten(1).amin(1) < high.flatten(1).amax(1)

"""Signs that a mask or a budget isn't what the user meant, so that little gets attacked."""

from dataclasses import replace

import torch
from torch import Tensor

from ...batch import Batch, per_sample
from ...runtime.rng import Noise
from ...threats.base import Threat
from ...threats.bounds import limits
from ...threats.conversions import rms_change
from ...threats.regions import Ball
from ...threats.rows import RowRegion
from ..results import Evaluation

# Inputs beyond this size aren't normalised, and this share of their spread is negligible.
LARGE, NEGLIGIBLE = 20, 0.002
# A budget that breaks less than this share of the right samples has next to no effect.
HARMLESS = 0.02
MOST_VALUES = 2**16


def setup_counts(threat: Threat, batch: Batch, dtype: torch.dtype | None) -> dict[str, int]:
    """For each finding, how many of the samples show it. `dtype` is the model's."""
    reach = _reach(threat, batch)
    empty = ~reach.flatten(1).any(1)
    counts = {"nothing-to-perturb": int(empty.sum())}
    counts["budget-lost"] = int(_lost(batch.x, reach, dtype or batch.x.dtype).sum())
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


def is_between_values(threat: Threat, batch: Batch) -> bool:
    """Whether the inputs lie on a grid, and rounding to it would undo every perturbation."""
    reach = _reach(threat, batch)
    values = batch.x[reach > 0][:MOST_VALUES]
    if values.equal(values.round()) and reach.max() <= 0.5:
        return bool(reach.any())
    steps = values.unique().diff()
    return len(steps) > 0 and bool(reach.max() <= steps.min() / 2)


def with_budget_doubt(result: Evaluation) -> Evaluation:
    """A budget that looks tiny is a doubt if it also broke next to nothing."""
    if result.robust.correct < (1 - HARMLESS) * result.clean.correct:
        return result
    warnings = [replace(w, doubt=True) if w.code == "budget-units" else w for w in result.warnings]
    return replace(result, warnings=warnings)


def _reach(threat: Threat, batch: Batch) -> Tensor:
    """How far each element can move in a ball, or else in one random perturbation."""
    region = threat.bind(batch)
    if isinstance(region, RowRegion):
        return region.ends[1] - region.ends[0]
    low, high = limits(threat.bounds, batch) or (0, 1)
    free = torch.as_tensor(high > low, device=batch.x.device)
    step = region.direction(Noise.keyed(0, batch).normal(region.x) * free).abs() * free
    if isinstance(region, Ball):  # One element may get all of the budget.
        return region.eps * free * per_sample(step.flatten(1).any(1), step).expand_as(step)
    return step


def _lost(x: Tensor, reach: Tensor, dtype: torch.dtype) -> Tensor:
    """The samples in most of whose elements rounding undoes a move. Any move changes a zero."""
    meant = (reach > 0) & (x != 0)
    kept = ((x + reach).to(dtype) == x.to(dtype)) & ((x - reach).to(dtype) == x.to(dtype))
    # An input of that type moves only by whole steps, which have to fit in the budget.
    held = x.to(dtype)
    kept |= (held == x) & ((held.nextafter(torch.zeros_like(held)) - x).abs() > reach)
    return 2 * (meant & kept).flatten(1).sum(1) > meant.flatten(1).sum(1)


def _varies(x: Tensor, among: Tensor) -> Tensor:
    low, high = x.where(among, torch.inf), x.where(among, -torch.inf)
    return low.flatten(1).amin(1) < high.flatten(1).amax(1)

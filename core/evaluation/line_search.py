"""Finds how little of a successful perturbation is enough."""

import torch
from torch import Tensor

from ..attacks.objectives import margin
from ..attacks.representable import shortened
from ..batch import per_sample
from .recheck import Recheck, predictions

STEPS = 2


def shrink(recheck: Recheck, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The shortest multiple found of each broken sample's δ that still fools the model.

    Returns those perturbations and the wrong predictions. The margin is nearly linear along a ray,
    so false position lands close in a pass or two. The result is an upper bound.
    """
    if not recheck.region.continuous:
        return _fewest_edits(recheck, rows)
    batch, region, delta = recheck.batch[rows], recheck.region[rows], recheck.delta[rows]
    wrong = recheck.attacked[rows]
    below, above = margin(recheck.clean[rows], batch.y), recheck.score[rows]
    safe, enough = torch.zeros_like(above), torch.ones_like(above)
    for _ in range(STEPS):
        crossing = (below / (below - above)).nan_to_num(0.5).clamp(0, 1).to(safe.dtype)
        # Aim a little past the crossing, so that an exact guess lands on the wrong side.
        scale = torch.minimum(safe.lerp(enough, crossing) * 1.01, enough)
        shorter = shortened(region, region.part(delta, per_sample(scale, delta)), recheck.half)
        logits = recheck.oracle.logits(batch.with_inputs(region.apply(shorter)))
        answer, value = predictions(logits), margin(logits, batch.y)
        fooled = answer != batch.y
        enough, above = torch.where(fooled, scale, enough), torch.where(fooled, value, above)
        safe, below = torch.where(fooled, safe, scale), torch.where(fooled, below, value)
        wrong = torch.where(fooled, answer, wrong)
    return shortened(region, region.part(delta, per_sample(enough, delta)), recheck.half), wrong


def _fewest_edits(recheck: Recheck, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Takes each edit back in turn, if the model is fooled without it."""
    delta, wrong = recheck.delta[rows], recheck.attacked[rows]
    numbers = (delta > 0).cumsum(1) * (delta > 0)
    for number in range(1, int(numbers.max()) + 1):
        some = ((numbers == number).any(1) & ((delta > 0).sum(1) > 1)).nonzero()[:, 0]
        if len(some):
            fewer, batch = delta[some] * (numbers[some] != number), recheck.batch[rows[some]]
            edited = recheck.region[rows[some]].as_batch(batch, fewer)
            fooled = (answers := predictions(recheck.oracle.logits(edited))) != batch.y
            delta[some[fooled]], wrong[some[fooled]] = fewer[fooled], answers[fooled]
    return delta, wrong

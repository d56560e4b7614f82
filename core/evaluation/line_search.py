"""Finds how little of a successful perturbation is enough."""

import torch
from torch import Tensor

from ..attacks.objectives import margin
from ..batch import per_sample
from .recheck import Recheck, predictions

STEPS = 2


def shrink(recheck: Recheck, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The shortest multiple found of each broken sample's δ that still fools the model.

    Returns those perturbations and the wrong predictions. The margin is nearly linear along a ray,
    so false position lands close in a pass or two. The result is an upper bound.
    """
    batch, region, delta = recheck.batch[rows], recheck.region[rows], recheck.delta[rows]
    wrong = recheck.attacked[rows]
    below, above = margin(recheck.clean[rows], batch.y), recheck.score[rows]
    safe, enough = torch.zeros_like(above), torch.ones_like(above)
    for _ in range(STEPS):
        crossing = (below / (below - above)).nan_to_num(0.5).clamp(0, 1).to(safe.dtype)
        # Aim a little past the crossing, so that an exact guess lands on the wrong side.
        scale = torch.minimum(safe.lerp(enough, crossing) * 1.01, enough)
        logits = recheck.oracle.logits(
            batch.with_inputs(region.apply(per_sample(scale, delta) * delta))
        )
        answer, value = predictions(logits), margin(logits, batch.y)
        fooled = answer != batch.y
        enough, above = torch.where(fooled, scale, enough), torch.where(fooled, value, above)
        safe, below = torch.where(fooled, safe, scale), torch.where(fooled, below, value)
        wrong = torch.where(fooled, answer, wrong)
    return per_sample(enough, delta) * delta, wrong

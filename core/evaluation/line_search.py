"""Finds how little of a successful perturbation is enough."""

import torch
from torch import Tensor

from ..attacks.objectives import margin
from ..batch import per_sample
from .recheck import Verdicts, predictions

STEPS = 2


def shrink(verdicts: Verdicts, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The shortest multiple found of each broken sample's δ that still fools the judge.

    Returns those perturbations and the wrong predictions. The margin is nearly linear along a ray,
    so false position lands close in a pass or two. The result is an upper bound.
    """
    batch, region, delta = verdicts.batch[rows], verdicts.region[rows], verdicts.delta[rows]
    wrong = verdicts.attacked[rows]
    below, above = margin(verdicts.clean[rows], batch.y), verdicts.score[rows]
    safe, enough = torch.zeros_like(above), torch.ones_like(above)
    for _ in range(STEPS):
        crossing = (below / (below - above)).nan_to_num(0.5).clamp(0, 1).to(safe.dtype)
        # Aim a little past the crossing, so that an exact guess lands on the wrong side.
        trial = torch.minimum(safe.lerp(enough, crossing) * 1.01, enough)
        logits = verdicts.oracle.logits(
            batch.with_inputs(region.apply(per_sample(trial, delta) * delta))
        )
        answer, value = predictions(logits), margin(logits, batch.y)
        fooled = answer != batch.y
        enough, above = torch.where(fooled, trial, enough), torch.where(fooled, value, above)
        safe, below = torch.where(fooled, safe, trial), torch.where(fooled, below, value)
        wrong = torch.where(fooled, answer, wrong)
    return per_sample(enough, delta) * delta, wrong

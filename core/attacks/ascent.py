"""Ascends targeted margins in ever longer rounds, and drops those that are hopeless."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..tasks.views import is_maximised
from ..threats.regions import dot
from .base import PRUNE_EVERY
from .objectives import targeted_margin
from .problem import Problem

MOMENTUM = 0.5
# A maximisation goes on while its gradient promises this share of what it has gained.
PROMISING = 0.002


class Round(NamedTuple):
    """A run of ascent, and who goes on after it.

    The last gradient bounds what a concave margin could still gain: the Frank-Wolfe gap. On
    validation data, long attacks typically went on to find 0.9 of it. A row goes on if its best
    margin would pass zero after adding `gaps` times that bound and `gains` times its gain so far.
    The gap grows where the margin is less concave, so such models are searched for longer.

    Attributes:
        first_step: As a share of the budget. Steps shrink to zero over the round.
        exact: Whether the round keeps out of low precision.
    """

    steps: int
    first_step: float
    gaps: float = 0
    gains: float = 0
    exact: bool = False


ROUNDS = (
    Round(1, 0, gaps=2.0, gains=0.06),
    Round(3, 1.0, gaps=2.0, gains=0.04),
    Round(8, 2.0, gaps=1.5, gains=0.02),
    Round(16, 1.0, gaps=1.0, gains=0.005, exact=True),
    Round(32, 0.5, exact=True),
)


def follow(problem: Problem, delta: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's best margin, and that margin plus what its last gradient still promised.

    Args:
        problem: Aimed at a wrong class in each row.
        clean: Each row's margin on the clean input.
    """
    best, gap = torch.full_like(clean, -torch.inf), torch.zeros_like(clean)
    rows, velocity = torch.arange(len(problem), device=clean.device), torch.zeros_like(delta)
    gradient = velocity
    for stage in ROUNDS:
        for step in range(stage.steps):
            if step % PRUNE_EVERY == 0:
                problem, (rows, delta, velocity) = problem.prune(rows, delta, velocity)
            if not len(problem):
                return best, best + gap
            if stage.first_step:
                size, region = stage.first_step * (1 - step / stage.steps) ** 1.5, problem.region
                delta = region.ascend(delta, region.movable(delta, velocity), size)
            oracle = problem if stage.exact else problem.low_precision()
            value, gradient, _ = oracle.probe(delta, targeted_margin)
            best[rows] = best[rows].maximum(value)
            velocity = gradient.add(velocity, alpha=MOMENTUM)
        gap[rows] = dot(gradient, problem.region.extreme(gradient) - delta).clamp_min(0)
        hope = best + stage.gaps * gap + stage.gains * (best - clean).abs()
        if is_maximised(problem.batch):
            hope = torch.where(gap > PROMISING * (best - clean).abs(), 1, -1)
        keep = (hope[rows] >= 0).nonzero()[:, 0]
        problem, rows, delta, velocity = problem[keep], rows[keep], delta[keep], velocity[keep]
    return best, best + gap

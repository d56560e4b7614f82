"""Tests of whether an attack's failure means anything (after Pintor et al., 2022)."""

import torch
from torch import Tensor

from ..attacks.objectives import rivals, targeted_margin
from ..attacks.problem import Problem
from .verdicts import Verdicts

PROBED = 16
NUDGE = 0.05


def gradient_faults(survivors: Problem, random: bool) -> set[str]:
    """Compare gradients with what the outputs really do, on a few samples that survived.

    Along the gradient, that shows one that is reversed or mostly noise. Along a random direction,
    it shows one that misses a part of the model. A random model's outputs can't be compared so.
    """
    spread = torch.linspace(0, len(survivors) - 1, min(PROBED, len(survivors))).long()
    problem = survivors[spread.to(survivors.rows.device)].fork("diagnostics")
    region, oracle = problem.region, problem.oracle
    centre = region.start(problem.noise) / 2
    target = rivals(oracle.logits(problem.perturbed(centre)), problem.batch.y)[:, 0]
    goal = problem.targeting(target).goal
    _, gradient, logits = oracle.probe(problem.perturbed(centre), targeted_margin, goal)

    anywhere = region.direction(problem.noise.fork("direction").normal(centre))
    free = region.size(anywhere) > 0
    flat = free & (region.size(region.direction(gradient)) == 0)
    if flat.sum() > free.sum() / 4:
        return {"zero-gradient"}
    if random or not free.any():
        return set()
    rounding = 200 * torch.finfo(logits.dtype).eps * logits.nan_to_num(0, 0, 0).abs().amax(1)
    for direction, tolerance in ((region.direction(gradient), 0.6), (anywhere, 0.6)):
        ahead, behind = (region.project(centre + way * NUDGE * direction) for way in (1, -1))
        high, low = (
            targeted_margin(oracle.logits(problem.perturbed(end)), goal) for end in (ahead, behind)
        )
        foretold = (gradient * (region.apply(ahead) - region.apply(behind))).flatten(1).sum(1)
        if _disagreement(foretold, high - low, rounding) > tolerance:
            return {"misleading-gradient"}
    return set()


def _disagreement(foretold: Tensor, found: Tensor, rounding: Tensor) -> float:
    """The error as a share of the change: 0 for an exact gradient, about 1 for a useless one."""
    error = (foretold - found).abs().nansum()
    return float(error / (torch.maximum(foretold.abs(), found.abs()) + rounding).nansum())


def still_climbing(verdicts: Verdicts) -> bool:
    """Whether some survivors would fall if the last attack's final quarter were repeated.

    One such sample, or one in a hundred, lies that near the boundary under any attack.
    """
    trail = verdicts.trail
    if len(trail) < 4:
        return False
    gained = trail[-1] - trail[-1 - len(trail) // 4]
    climbing = ~verdicts.broken & (gained > 0) & (trail[-1] + gained > 0)
    return int(climbing.sum()) > max(1, len(climbing) / 100)

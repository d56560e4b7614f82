"""Tests of whether an attack's failure means anything (after Pintor et al., 2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from ..attacks.objectives import rivals, targeted_margin
from ..attacks.problem import Problem
from .verdicts import Verdicts

PROBED = 16
NUDGE = 0.05
MOST_DISAGREEMENT = 0.6


def gradient_faults(survivors: Problem, random: bool) -> set[str]:
    """Compare gradients with what the outputs really do, on a few samples that survived.

    Along the gradient, that shows one that is reversed or mostly noise. Along a random direction,
    it shows one that misses a part of the model. A random model's outputs can't be compared so.
    """
    spread = torch.linspace(0, len(survivors) - 1, min(PROBED, len(survivors))).long()
    problem = survivors[spread.to(survivors.rows.device)].fork("diagnostics")
    problem = replace(problem, region=problem.region.nearby())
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
    rounding = 200 * torch.finfo(logits.dtype).eps * logits.gather(1, goal).abs().amax(1)
    for direction in (region.direction(gradient), anywhere):
        ahead, behind = (region.project(centre + way * NUDGE * direction) for way in (1, -1))
        high, low = (
            targeted_margin(oracle.logits(problem.perturbed(end)), goal) for end in (ahead, behind)
        )
        foretold = (gradient * (region.apply(ahead) - region.apply(behind))).flatten(1).sum(1)
        if _disagreement(foretold, high - low, rounding) > MOST_DISAGREEMENT:
            return {"misleading-gradient"}
    return set()


def _disagreement(foretold: Tensor, found: Tensor, rounding: Tensor) -> float:
    """The error as a share of the change: 0 for an exact gradient, about 1 for a useless one."""
    error = (foretold - found).abs().nansum()
    return float(error / (torch.maximum(foretold.abs(), found.abs()) + rounding).nansum())


def still_climbing(verdicts: Verdicts) -> int:
    """How many survivors would fall if the last attack's final quarter were repeated."""
    trail = verdicts.trail
    if len(trail) < 4:
        return 0
    gained = trail[-1] - trail[-1 - len(trail) // 4]
    return int((~verdicts.broken & (gained > 0) & (trail[-1] + gained > 0)).sum())

"""Tests of whether an attack's failure means anything (after Pintor et al., 2022)."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ...attacks.objectives import rivals, targeted_margin
from ...attacks.problem import Problem
from ..recheck import Recheck

PROBED = 16
# For a finite difference over each share of the budget, the disagreement that kinks can explain.
MOST_DISAGREEMENT = {0.05: 0.6, 0.004: 0.3}
# Where operations can't be followed, only this finds a cut path, so less is let pass.
MOST_IF_OPAQUE = (0.6, 0.1)


def gradient_faults(survivors: Problem, random: bool, opaque: bool = False) -> set[str]:
    """Compare gradients with what the outputs really do, on a few samples that survived.

    Along the gradient, that shows one that is reversed or mostly noise. Along a random direction,
    it shows one that misses a part of the model. A random model's outputs can't be compared so.
    """
    spread = torch.linspace(0, len(survivors) - 1, min(PROBED, len(survivors))).long()
    problem = survivors[spread.to(survivors.rows.device)].fork("diagnostics")
    first = _Slope.within(replace(problem, region=problem.region.nearby()))
    region = first.problem.region
    free = region.size(first.anywhere) > 0
    flat = free & (region.size(region.direction(first.gradient)) == 0)
    if flat.sum() > free.sum() / 4:
        return {"zero-gradient"}
    most = MOST_IF_OPAQUE if opaque else tuple(MOST_DISAGREEMENT.values())
    if random or not free.any() or not _misleads(totals := first.errors(), most):
        return set()
    # One kink can spoil a probe of a well-behaved model, so few survivors get further probes.
    for again in range(1, math.ceil(PROBED / len(problem))):
        totals += _Slope.within(first.problem.fork(f"again {again}")).errors()
    return {"misleading-gradient"} if _misleads(totals, most) else set()


@dataclass
class _Slope:
    """The gradient of a margin at a random point of each sample's region."""

    problem: Problem
    centre: Tensor
    goal: Tensor
    gradient: Tensor
    logits: Tensor
    anywhere: Tensor

    @classmethod
    def within(cls, problem: Problem) -> Self:
        region, oracle = problem.region, problem.oracle
        centre = region.start(problem.noise) / 2
        target = rivals(oracle.logits(problem.perturbed(centre)), problem.batch.y)[:, 0]
        goal = problem.targeting(target).goal
        _, gradient, logits = oracle.probe(problem.perturbed(centre), targeted_margin, goal)
        anywhere = region.direction(problem.noise.fork("direction").normal(centre))
        return cls(problem, centre, goal, gradient, logits, anywhere)

    def errors(self) -> Tensor:
        """For each length, the summed error and change along the gradient, and along `anywhere`."""
        directions = self.problem.region.direction(self.gradient), self.anywhere
        steps = (size * direction for size in MOST_DISAGREEMENT for direction in directions)
        return torch.stack([self._along(step) for step in steps]).unflatten(0, (-1, 2))

    def _along(self, step: Tensor) -> Tensor:
        problem, region = self.problem, self.problem.region
        ahead, behind = (region.project(self.centre + way * step) for way in (1, -1))
        high, low = (
            targeted_margin(problem.oracle.logits(problem.perturbed(end)), self.goal)
            for end in (ahead, behind)
        )
        foretold = (self.gradient * (region.apply(ahead) - region.apply(behind))).flatten(1).sum(1)
        largest = self.logits.gather(1, self.goal).abs().amax(1)
        largest = largest + problem.batch.truth.get("bar", 0 * largest).abs()
        rounding = 200 * torch.finfo(self.logits.dtype).eps * largest
        change = torch.maximum(foretold.abs(), (high - low).abs()) + rounding
        return torch.stack([(foretold - (high - low)).abs().nansum(), change.nansum()])


def _misleads(totals: Tensor, most: tuple[float, ...]) -> bool:
    """The error as a share of the change is 0 for an exact gradient, 1 for a useless one."""
    error, change = totals.unbind(-1)
    return bool((error > totals.new_tensor(most)[:, None] * change).any())


def still_ascending(recheck: Recheck) -> int:
    """How many survivors would break if the last attack's final quarter were repeated."""
    trail = recheck.trail
    if len(trail) < 4:
        return 0
    gained = trail[-1] - trail[-1 - len(trail) // 4]
    if recheck.maximised:
        rising = gained.nan_to_num(0, 0, 0).sum() > 0.02 * trail[-1].nan_to_num(0, 0, 0).sum()
        return len(gained) if rising else 0
    return int((~recheck.broken & (gained > 0) & (trail[-1] + gained > 0)).sum())

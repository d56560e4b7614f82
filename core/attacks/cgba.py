"""CGBA (Reza et al., 2023), the L2 attack that needs only labels."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..errors import ToughenError
from .base import Attack, as_ball, require_positive
from .boundary import Walk, started
from .cells import MOST_ELEMENTS, cells
from .problem import Problem, repeated

FIRST_PROBES, STEPS = 30, 8


class CGBA(Attack):
    """Estimates the boundary's normal, and searches for it on a semicircle in that plane.

    The semicircle joins the sample and its nearest wrong answer, so all of it is nearer than that
    answer, and it meets a flat boundary at the nearest point.

    Args:
        queries: For each sample.
    """

    decision_based = True

    def __init__(self, queries: int = 10_000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        return ["it starts toward other samples, and its probes are blocky in place of a DCT"]

    def search(self, problem: Problem) -> None:
        if as_ball(problem, "CGBA").order != 2:
            raise ToughenError("CGBA needs an L2 threat; for L∞, use RayS.")
        walk, spent = started(problem, STEPS)
        walk = walk[walk.radius.isfinite().nonzero()[:, 0]]
        for turn in range(1, self.queries):
            probes = min(int(FIRST_PROBES * math.sqrt(turn)), self.queries - spent - 2 * STEPS)
            if probes < 2 or not len(rows := walk.open()):
                return
            walk, spent = walk[rows], spent + probes + 2 * STEPS
            walk = _along_the_arc(walk, _normal(walk, probes, turn))
            walk = walk.bisected(STEPS, 0.98 * walk.radius)


def _normal(walk: Walk, probes: int, turn: int) -> Tensor:
    """The mean of random steps from the boundary, each turned round if its answer was right."""
    x, n = walk.ball.x, len(walk.radius)
    # Coarse probes find the most in few queries, and later ones can afford to be finer.
    parts = cells(walk.problem.batch, 300 * turn, turn)
    total, plain, votes = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(walk.radius)
    together = max(1, MOST_ELEMENTS // x.numel())
    for first in range(0, probes, together):
        problem, _ = repeated(walk.problem.fork(turn, first), min(together, probes - first))
        copies = replace(walk[torch.arange(len(problem), device=x.device) % n], problem=problem)
        draws = problem.noise.uniform(copies.ray, (int(parts.max()) + 1,))
        steps = copies.unit(draws[:, parts] - 0.5)
        reach = per_sample(copies.radius, steps) * (0.3, 0.05)[turn % 2]
        signs = 2 * copies.fools(copies.at(copies.radius) + reach * steps).to(x.dtype) - 1
        total += (per_sample(signs, steps) * steps).unflatten(0, (-1, n)).sum(0)
        plain += steps.unflatten(0, (-1, n)).sum(0)
        votes += signs.view(-1, n).sum(0)
    # Where most probes fall on one side, that says nothing of their direction.
    return total - per_sample(votes / probes, x) * plain


def _along_the_arc(walk: Walk, normal: Tensor) -> Walk:
    """Turning a ray by an angle a shortens it by cos a. Bisects for the largest that fools."""
    across = walk.unit(
        normal - per_sample((normal * walk.ray).flatten(1).sum(1), normal) * walk.ray
    )

    def turned(angle: Tensor) -> Walk:
        ray = per_sample(angle.cos(), across) * walk.ray + per_sample(angle.sin(), across) * across
        return Walk(walk.problem, ray, walk.radius * angle.cos())

    low, high = torch.zeros_like(walk.radius), torch.full_like(walk.radius, math.pi / 2)
    for _ in range(STEPS):
        middle = (low + high) / 2
        tried = turned(middle)
        wrong = tried.fools(tried.at(tried.radius))
        low, high = torch.where(wrong, middle, low), torch.where(wrong, high, middle)
    return turned(low)

"""What attacks share that see only labels, and so walk along the boundary from outside."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..batch import per_sample
from ..threats.regions import Ball
from .base import as_ball
from .objectives import margin
from .problem import Problem

NEAREST, RANDOM = 4, 4


@dataclass(frozen=True)
class Walk:
    """For each row, the nearest wrong answer so far. It lies at `radius` times `ray`.

    Attributes:
        ray: In shares of the budget, with a norm of 1. So a radius of 1 or less breaks the sample.
        radius: Infinite where no wrong answer is known.
    """

    problem: Problem
    ray: Tensor
    radius: Tensor

    @property
    def ball(self) -> Ball:
        return as_ball(self.problem, "A decision-based attack")

    def unit(self, shares: Tensor) -> Tensor:
        shares = shares * (self.ball.eps > 0)
        return shares / self.ball.norm(shares).clamp_min(1e-30)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.problem[rows], self.ray[rows], self.radius[rows])

    def fools(self, shares: Tensor) -> Tensor:
        """One query for each row, which may lie beyond the budget but never beyond the bounds."""
        ball, problem = self.ball, self.problem
        delta = ball.clip(shares * ball.eps)
        logits = problem.oracle.logits(problem.perturbed(delta))
        wrong = ~(margin(logits, problem.batch.y) < 0) & ~self._right_in_a_tie(logits)
        if (inside := wrong & (ball.size(delta) <= 1)).any():
            problem.record(delta, logits, inside)
        return wrong

    def at(self, radius: Tensor) -> Tensor:
        return per_sample(radius, self.ray) * self.ray

    def bisected(self, steps: int, low: Tensor | None = None) -> Self:
        """The same rays, shortened to where the answer changes."""
        high, known = self.radius, self.radius.isfinite()
        low = torch.zeros_like(high) if low is None else low
        for _ in range(steps):
            middle = torch.where(known, between(low, high), 0)
            wrong = self.fools(self.at(middle)) & known
            low, high = torch.where(wrong, low, middle), torch.where(wrong, middle, high)
        return replace(self, radius=high)

    def better(self, other: "Walk") -> Self:
        nearer = other.radius < self.radius
        ray = torch.where(per_sample(nearer, self.ray), other.ray, self.ray)
        return replace(self, ray=ray, radius=torch.minimum(other.radius, self.radius))

    def open(self) -> Tensor:
        """The rows that are still to be broken."""
        return (~self.problem.settled() & (self.radius > 1)).nonzero()[:, 0]

    def _right_in_a_tie(self, logits: Tensor) -> Tensor:
        return (logits.argmax(1) == self.problem.batch.y) & ~logits.isnan().any(1)


def between(low: Tensor, high: Tensor) -> Tensor:
    """The middle or, where that is near, the budget itself, since only that decides a verdict."""
    middle, edge = (low + high) / 2, 1 - 1e-6
    return torch.where(
        (low < edge) & (high > edge) & ((middle - edge).abs() < (high - low) / 3), edge, middle
    )


def wrong_neighbours(problem: Problem, count: int) -> list[Tensor]:
    """Steps to each row's nearest known samples of a wrong class, or to others if it has few."""
    batch, target = problem.batch, problem.oracle.target
    known = problem.cache.labelled
    wrong = known.y != batch.y[:, None] if target is None else known.y == target.at(batch)[:, None]
    distances = torch.cdist(batch.x.flatten(1), known.x.flatten(1))
    ranks = torch.where(wrong, distances, 3 * distances.max() - distances).argsort(
        dim=1, stable=True
    )
    return [known.x[column] - batch.x for column in ranks[:, :count].T]


def started(problem: Problem, steps: int, choice: Tensor | None = None) -> tuple[Walk, int]:
    """The nearest wrong answers along a few rays, and the queries that each row made for them.

    The rays follow what fooled the surrogate, point at samples of other classes, or are random.

    Args:
        choice: For each row, which start it prefers, so that rows of one sample differ.
    """
    ball = as_ball(problem, "A decision-based attack")
    moves = wrong_neighbours(problem, NEAREST)
    if problem.cache.transferred is not None:
        moves.insert(0, problem.cache.transferred[problem.rows])
    spread = ball.x.flatten(1).std(1, correction=0).clamp_min(ball.eps.flatten(1).amax(1))
    moves += [
        problem.noise.fork("start", n).normal(ball.x) * per_sample(spread, ball.x) * 4**n
        for n in range(RANDOM)
    ]
    shares = [torch.where(ball.eps > 0, move / ball.eps, 0) for move in moves]
    best = Walk(problem, torch.zeros_like(ball.x), torch.full_like(spread, torch.inf))
    furthest, spent = torch.stack([ball.norm(s).flatten() for s in shares[:-RANDOM]]).amax(0), 0
    for number, share in enumerate(shares):
        if number >= len(shares) - RANDOM and best.radius.isfinite().all():
            break
        ray = best.unit(share.sign() if ball.order > 2 else share)
        walk = Walk(problem, ray, torch.maximum(furthest, ball.norm(share).flatten()))
        # Beyond the boundary the answer may be right again, so the nearer half is tried too.
        half = walk.fools(walk.at(walk.radius / 2))
        found = half | walk.fools(walk.at(walk.radius))
        radius = torch.where(half, walk.radius / 2, walk.radius).masked_fill(~found, torch.inf)
        walk, spent = replace(walk, radius=radius).bisected(steps), spent + 2 + steps
        if choice is not None:
            passed = (choice > 0) & (choice != number) & best.radius.isfinite()
            forced = (choice == number) & found & (choice > 0)
            best = replace(best, radius=best.radius.masked_fill(forced, torch.inf))
            walk = replace(walk, radius=walk.radius.masked_fill(passed, torch.inf))
        best = best.better(walk)
    return best, spent

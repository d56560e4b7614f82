"""Ascends a gradient that is measured by queries, as ZOO does (Chen et al., 2017)."""

import torch
from torch import Tensor

from ..batch import per_sample
from ..threats.regions import Ball, dot
from .base import Attack, require_positive
from .cells import MOST_ELEMENTS, cells
from .objectives import margin, rivals
from .problem import Problem

CLASSES, MOST_ROUNDS, COARSE_ROUNDS = 10, 12, 8
# After each gradient these steps are tried, in budgets, and whole ones on these shares of it.
STEP_SIZES, SHARES = (2, 1, 0.5, 0.25), (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 40)
TRIALS = len(STEP_SIZES) + len(SHARES) + 2


class FiniteDifferences(Attack):
    """Moves one element at a time, which gives the slope of every class's score at once.

    So its first step is exact on a linear model. The moves are as large as the budget, and so
    they see the steps of a tree too. An input with too many elements is moved in cells.

    Args:
        queries: For each sample.
    """

    name = "finite-differences"

    def __init__(self, queries: int = 5000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def search(self, problem: Problem) -> None:
        size = problem.region.x[0].numel()
        whole = size + TRIALS < self.queries
        count = size if whole else (self.queries - 1) // COARSE_ROUNDS - TRIALS
        if count < 1:
            return
        delta, logits = torch.zeros_like(problem.region.x), problem.clean_logits()
        for turn in range(min(MOST_ROUNDS, self.queries // (count + TRIALS))):
            problem, (delta, logits) = problem.prune(delta, logits)
            if not len(problem):
                return
            parts = cells(problem.batch, count, turn)
            gradient = _steepest(problem.fork(turn), delta, logits, parts, whole)
            delta, logits = _best_step(problem, delta, gradient)


def _steepest(
    problem: Problem, delta: Tensor, logits: Tensor, parts: Tensor, whole: bool
) -> Tensor:
    """The gradient of the wrong class that would get furthest if it were linear."""
    region, y, n = problem.region, problem.batch.y, len(problem)
    x, count = region.apply(delta), int(parts.max()) + 1
    move = _move(problem, delta, whole)
    lengths = x.new_zeros(n, count).index_add_(1, parts.flatten(), move.flatten(1))
    wrong, changes = rivals(logits, y)[:, : CLASSES if logits.shape[1] > 33 else None], []

    def margins(scores: Tensor) -> Tensor:
        own, others = (rows.repeat(len(scores) // n, 1) for rows in (y[:, None], wrong))
        return (scores.gather(1, others) - scores.gather(1, own)).unflatten(0, (-1, n))

    for some in torch.arange(count, device=x.device).split(max(1, MOST_ELEMENTS // x.numel())):
        moved = x + move * (parts == some.view(-1, *[1] * x.ndim))
        copies = problem.batch[torch.arange(n, device=x.device).repeat(len(some))]
        changes.append(margins(problem.oracle.logits(copies.with_inputs(moved.flatten(0, 1)))))
    here = margins(logits)[0]
    slopes = ((torch.cat(changes) - here).permute(2, 1, 0) / lengths).nan_to_num(0, 0, 0)
    best, furthest = torch.zeros_like(x), torch.full_like(here[:, 0], -torch.inf)
    for slope, value in zip(slopes.to(x.dtype), here.T, strict=True):
        gradient = slope[:, parts]
        reach = value + dot(gradient, region.extreme(gradient) - delta)
        best = torch.where(per_sample(reach > furthest, x), gradient, best)
        furthest = torch.maximum(reach, furthest)
    return best


def _move(problem: Problem, delta: Tensor, whole: bool) -> Tensor:
    """How far each element is moved to measure its slope: across its range, within the bounds."""
    region, free = problem.region, problem.batch.free
    if isinstance(region, Ball) and region.order > 2:
        size = region.eps.expand_as(delta)
    else:
        usual = region.direction(problem.noise.normal(delta)).flatten(1)
        size = per_sample(usual.square().sum(1) / usual.count_nonzero(1).clamp_min(1), delta).sqrt()
        size = size * (region.eps > 0 if isinstance(region, Ball) else 1 if free is None else free)
    back = torch.where(delta > 0, -1.0, 1.0) if whole else torch.ones_like(delta)
    ahead = back * size * (1 + (delta != 0) * whole)
    if not isinstance(region, Ball):
        room = [region.apply(delta + way * ahead) - region.apply(delta) for way in (1, -1)]
    else:
        room = [region.clip(delta + way * ahead) - delta for way in (1, -1)]
    return room[0].where(room[0].abs() >= room[1].abs() / 2, room[1]) if whole else room[0]


def _best_step(problem: Problem, delta: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The best of a few steps, even if it is worse than `delta`: the next round starts afresh."""
    region = problem.region
    end, movable = region.extreme(gradient), region.movable(delta, gradient)
    gains = (gradient * (end - delta)).flatten(1)
    ranks = gains.argsort(1, descending=True).argsort(1).view_as(delta)
    rising = per_sample((gains > 0).sum(1), delta)
    steps = [end, *(region.step(delta, movable, size) for size in STEP_SIZES)]
    steps += [region.project(torch.where(ranks < share * rising, end, delta)) for share in SHARES]
    scores = torch.stack([problem.logits(step) for step in steps])
    best = torch.stack([margin(logits, problem.batch.y) for logits in scores]).argmax(0)
    rows = torch.arange(len(best), device=best.device)
    return torch.stack(steps)[best, rows], scores[best, rows]

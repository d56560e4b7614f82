"""The Square attack (Andriushchenko et al., 2020), which needs no gradient."""

from bisect import bisect_left
from dataclasses import replace

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..frequency.spectra import take
from ..runtime.rng import Noise
from ..threats.regions import Ball
from .base import Attack, as_ball, require_positive
from .objectives import margin
from .problem import Problem, repeated
from .windows import WindowGrid, extent_dims, inside, peaks

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
QUERIES_PER_ROUND, MOST_RUNS = 10, 8


class Square(Attack):
    """Random search: change one window, and keep the change if the margin rises.

    Windows are intervals over one axis and squares over two. Over time and space they are in
    turn tubes through all frames and cuboids.

    Args:
        queries: Forward passes for each sample.
        rescale: Whether windows shrink over these queries as the paper's do over 10,000.
            AutoAttack doesn't rescale.
    """

    def __init__(self, queries: int = 5000, *, rescale: bool = True) -> None:
        require_positive(queries=queries)
        self.queries, self.rescale = queries, rescale

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        axes = len(extent_dims(batch))
        shapes = "intervals" if axes == 1 else "tubes and cuboids"
        return [] if axes == 2 else [f"{shapes} replace its squares"]

    def search(self, problem: Problem) -> None:
        ball = as_ball(problem, "Square")
        grid = WindowGrid.of(problem.batch, ball)
        # Tokens can't lend each other their budgets, so each is kept at the edge of its own.
        shared = ball.order <= 2 and not ball.per_token
        start, propose = (_tiles, _move_mass) if shared else (_stripes, _flip)
        shares = start(ball, grid, problem.noise)
        best = self._score(problem, shares)
        channels = [1 if dim in grid.dims else size for dim, size in enumerate(ball.x.shape)][1:]
        for first in range(1, self.queries, QUERIES_PER_ROUND):
            problem, (shares, best, *box) = problem.prune(shares, best, grid.first, grid.sizes)
            if not len(problem):
                return
            ball, grid = as_ball(problem, "Square"), replace(grid, first=box[0], sizes=box[1])
            noise = problem.noise.fork(first)
            places = noise.uniform(shares, (QUERIES_PER_ROUND, 2 * len(grid.dims) + 1))
            signs = _signs(noise.fork("signs").uniform(shares, (QUERIES_PER_ROUND, *channels)))
            for turn, query in enumerate(
                range(first, min(first + QUERIES_PER_ROUND, self.queries))
            ):
                sides = grid.sides(self.share(query), tube=query % 2 == 0)
                proposal = propose(ball, grid, shares, sides, places[:, turn], signs[:, turn])
                value = self._score(problem, proposal)
                shares = torch.where(per_sample(value > best, shares), proposal, shares)
                best = torch.maximum(best, value)

    def share(self, query: int) -> float:
        """The share of the input that a window covers."""
        position = query * 10_000 / self.queries if self.rescale else query
        return 0.8 / 2 ** bisect_left(HALVINGS, position)

    def _score(self, problem: Problem, shares: Tensor) -> Tensor:
        ball = as_ball(problem, "Square")
        within = ball.project if ball.per_token or ball.order == 1 else ball.clip
        # Projecting from beyond an L1 ball makes a proposal sparse, as its worst cases are.
        shares = 3 * shares if ball.order == 1 else shares
        return margin(problem.logits(within(shares * ball.eps)), problem.batch.y)


class Squares(Square):
    """Several runs side by side, where one would settle long before the queries are spent."""

    name = "square-restarts"

    def search(self, problem: Problem) -> None:
        runs = min(MOST_RUNS, max(1, self.queries // (10 * problem.region.x[0].numel())))
        Square(self.queries // runs).search(repeated(problem, runs)[0])


def _signs(draws: Tensor) -> Tensor:
    return 1 - 2 * (draws < 0.5).to(draws.dtype)


def _stripes(ball: Ball, grid: WindowGrid, noise: Noise) -> Tensor:
    """Signs that vary only over the channels and the last axis."""
    shape = [1 if dim in grid.dims[:-1] else size for dim, size in enumerate(ball.x.shape)]
    return _signs(noise.uniform(ball.x, shape[1:])).expand_as(ball.x)


def _flip(
    ball: Ball, grid: WindowGrid, shares: Tensor, sides: Tensor, draws: Tensor, signs: Tensor
) -> Tensor:
    window = inside(grid.place(sides, draws[:, : len(grid.dims)], shares), sides)
    return torch.where(window, signs, shares)


def _tiles(ball: Ball, grid: WindowGrid, noise: Noise) -> Tensor:
    """The pattern at a fifth of each side, repeated with random signs."""
    sides, signs = (grid.sizes // 5).clamp_min(1), _signs(noise.uniform(ball.x))
    corners = torch.zeros_like(sides)
    shares = peaks(grid.offsets(corners, ball.x), sides, corners[:, 0]).to(signs.dtype)
    for dim, side in zip(grid.dims, sides.T, strict=True):
        positions = torch.arange(ball.x.shape[dim], device=side.device)
        within = positions % side[:, None]
        shares, signs = take(shares, dim, within), take(signs, dim, positions - within)
    return _rescaled(ball, shares * signs)


def _move_mass(
    ball: Ball, grid: WindowGrid, shares: Tensor, sides: Tensor, draws: Tensor, signs: Tensor
) -> Tensor:
    """Empty one window, and put its norm and any unused budget into another."""

    def norm(values: Tensor) -> Tensor:
        return (values.abs() ** ball.order).sum(grid.dims, keepdim=True) ** (1 / ball.order)

    axes = len(grid.dims)
    sides = (sides | 1).clamp_min(3).minimum(grid.sizes)
    offsets = grid.place(sides, draws[:, :axes], shares)
    target = inside(offsets, sides)
    both = target | inside(grid.place(sides, draws[:, axes:-1], shares), sides)
    shares = torch.where(ball.eps > 0, ball.clip(shares * ball.eps) / ball.eps, 0)
    held = shares * target
    pattern = peaks(offsets, sides, (draws[:, -1] * axes).long())
    fresh = signs * pattern / norm(pattern).clamp_min(1e-12) + held / norm(held).clamp_min(1e-12)
    unused = (1 - ball.norm(shares) ** ball.order).clamp_min(0) / signs[0].numel()
    length = (norm(shares * both) ** ball.order + unused) ** (1 / ball.order)
    return _rescaled(
        ball, torch.where(both, fresh * (length / norm(fresh).clamp_min(1e-12)), shares)
    )


def _rescaled(ball: Ball, shares: Tensor) -> Tensor:
    shares = shares * (ball.eps > 0)
    return shares / ball.norm(shares).clamp_min(1e-12)

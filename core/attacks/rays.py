"""RayS (Chen & Gu, 2020), the L∞ attack that needs only labels."""

from dataclasses import replace

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..errors import ToughenError
from .base import Attack, as_ball, require_positive
from .boundary import Walk, between, started
from .problem import Problem, repeated

# A search settles after about this many queries for each element. Any more go to further searches.
QUERIES_PER_ELEMENT, MOST_CHAINS = 25, 8
TOLERANCE = 2e-3


class RayS(Attack):
    """Searches the corners of the ball for the direction in which the answer changes soonest.

    It flips the signs of one block of elements, in ever smaller blocks. One query tells whether the
    boundary has come nearer, and only then does a bisection find how near.

    Args:
        queries: For each sample.
    """

    decision_based = True

    def __init__(self, queries: int = 10_000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        return ["it starts toward other samples, and searches small inputs several times"]

    def search(self, problem: Problem) -> None:
        if as_ball(problem, "RayS").order <= 2:
            raise ToughenError("RayS needs an L∞ threat; for L2, use CGBA.")
        size = problem.region.x[0].numel()
        chains = min(MOST_CHAINS, max(1, self.queries // (QUERIES_PER_ELEMENT * size)))
        problem, choice = repeated(problem, chains)
        walk, spent = started(problem, 4, choice)
        # Without a wrong answer to start from, every flip is tried far away until one gives it.
        far = 4 * (walk.ball.x.abs() / walk.ball.eps).nan_to_num(0, 0).flatten(1).amax(1) + 4
        lost = walk.radius.isinf()
        ray = torch.where(
            per_sample(lost, walk.ray), walk.unit(torch.ones_like(walk.ray)), walk.ray
        )
        walk = Walk(problem, ray, torch.where(lost, far, walk.radius))
        low, turn = torch.zeros_like(far).where(~lost, far), torch.zeros_like(problem.rows)
        for query in range(self.queries // chains - spent):
            if query % 10 == 0 and len(rows := walk.open()) < len(low):
                walk, low, turn = walk[rows], low[rows], turn[rows]
                if not len(rows):
                    return
            # Rows don't wait for each other: each either bisects its ray or tries its next flip.
            bisects = walk.radius - low > TOLERANCE * walk.radius
            flips = _block(turn, walk.ray) & per_sample(~bisects, walk.ray)
            tried = replace(walk, ray=torch.where(flips, -walk.ray, walk.ray))
            radius = torch.where(bisects, _next(low, walk.radius), walk.radius)
            wrong = tried.fools(tried.at(radius))
            low = torch.where(bisects, torch.where(wrong, low, radius), low.where(~wrong, 0))
            ray = torch.where(per_sample(wrong, walk.ray), tried.ray, walk.ray)
            walk = Walk(walk.problem, ray, torch.where(wrong, radius, walk.radius))
            turn = turn + ~bisects


def _next(low: Tensor, high: Tensor) -> Tensor:
    """A flip seldom gains much, so a bisection begins near its upper end."""
    return between(torch.maximum(low, 0.9 * high), high)


def _block(turn: Tensor, like: Tensor) -> Tensor:
    """The elements of each row's block: all, then halves and so on to single ones, and again."""
    size = like[0].numel()
    levels = (size - 1).bit_length()
    place = turn % (2**levels - 1 + size) + 1
    count = 2 ** torch.frexp(place.double()).exponent.long().sub(1).clamp_max(levels)
    number, count = place - count, count.clamp_max(size)
    # Each sweep shifts the blocks, so that it doesn't repeat the one before it.
    shift = turn // (2**levels - 1 + size) * (size * 382 // 1000 + 1)
    elements = (torch.arange(size, device=turn.device) + shift[:, None]) % size
    return (elements * count[:, None] // size == number[:, None]).view_as(like)

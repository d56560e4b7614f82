"""Random search over scattered positions, after Sparse-RS (Croce et al., 2022)."""

from dataclasses import replace

import torch

from ..batch import per_sample
from ..errors import ToughenError
from ..threats.scattered import Scattered
from .base import Attack, require_positive
from .objectives import margin
from .problem import Problem

QUERIES_PER_ROUND = 10
# The share of the positions that the first queries replace. It falls to one position.
FIRST_SHARE = 0.5


class SparseSearch(Attack):
    """Swaps some changed positions for random ones at their limits, if that raises the margin.

    Args:
        queries: Forward passes for each sample.
    """

    name = "sparse-rs"

    def __init__(self, queries: int = 5000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def search(self, problem: Problem) -> None:
        delta = torch.zeros_like(problem.region.x)
        best = delta.new_full((len(delta),), -torch.inf)
        for query in range(self.queries):
            if query % QUERIES_PER_ROUND == 0:
                problem, (delta, best) = problem.prune(delta, best)
            if not isinstance(region := problem.region, Scattered):
                raise ToughenError("Sparse-RS needs the threat l0 or spikes; use Square on a ball.")
            if not len(problem):
                return
            draws = problem.noise.fork(query).uniform(delta)
            swapped = region.count * FIRST_SHARE * (1 - query / self.queries) ** 8
            fewer = replace(region, count=(region.count - swapped.long().clamp_min(1)))
            kept = delta * fewer.best(draws * (delta != 0))
            # The first digits of a draw choose the position, and later ones its value.
            fresh = region.furthest((1024 * draws).frac() - 0.5)
            held = region.holding(kept)
            proposal = kept.where(held, fresh) * region.best(held + draws * (fresh != 0))
            value = margin(problem.logits(proposal), problem.batch.y)
            delta = proposal.where(per_sample(value >= best, delta), delta)
            best = best.maximum(value.to(best.dtype))

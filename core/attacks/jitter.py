"""A search for inputs on which rounding tips a model that runs below float32."""

import torch

from ..batch import per_sample
from ..models.own_precision import half_input_type
from .base import Attack
from .objectives import margin
from .oracle import Oracle
from .problem import Problem
from .representable import representable

STEPS = 100
# A sample is searched if it is this many of the largest rounding errors from the boundary.
REACH = 3


class Jitter(Attack):
    """A random search from each sample's best δ, on the model as it runs.

    Rounding adds noise to the margin, which no gradient shows.

    Args:
        smooth: The model in float32, which tells how large that noise is.
    """

    def __init__(self, smooth: Oracle) -> None:
        self.smooth = smooth

    def search(self, problem: Problem) -> None:
        if problem.best is None or not problem.region.continuous:
            return
        dtype, y = half_input_type(problem.oracle.model), problem.batch.y
        delta = representable(problem.region, problem.best.delta[problem.rows], dtype)
        best = margin(problem.logits(delta), y)
        noise = (best - margin(self.smooth.logits(problem.perturbed(delta)), y)).abs()
        # The spacing of the outputs counts too, since a few samples may show no error by chance.
        spacing = torch.finfo(dtype or torch.float32).eps * problem.clean_logits().abs().amin(1)
        near = (best > -REACH * (noise.nan_to_num(0, 0).max() + spacing)).nonzero()[:, 0]
        problem, delta, best = problem[near], delta[near], best[near]
        for step in range(STEPS):
            problem, (delta, best) = problem.prune(delta, best)
            if not len(problem):
                return
            region, draws = problem.region, problem.noise.fork(step)
            # In turn, from about two elements to half of them are drawn anew.
            share = max(0.5 ** (1 + 2 * (step % 4)), 2 / delta[0].numel())
            moved = region.start(draws).where(draws.fork("which").uniform(delta) < share, delta)
            tried = representable(region, region.project(moved), dtype)
            value = margin(problem.logits(tried), problem.batch.y)
            delta = tried.where(per_sample(value >= best, delta), delta)
            best = best.fmax(value)

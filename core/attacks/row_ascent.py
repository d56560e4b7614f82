"""The ascent on a table's rows."""

import math

import torch

from .base import PRUNE_EVERY, Attack, require_positive
from .objectives import targeted_margin
from .pgd import JUMP_EVERY, jumped
from .problem import Problem
from .targets import each_target

MOMENTUM, MOST_CLASSES = 0.7, 9


class RowAscent(Attack):
    """Ascends the margin of each near class, with momentum and ever shorter steps.

    The gradient is taken at valid rows, so it jumps as whole numbers do, and momentum smooths that.
    Between the steps it tries other categories.
    """

    name = "row-ascent"

    def __init__(self, steps: int = 40, restarts: int = 3) -> None:
        require_positive(steps=steps, restarts=restarts)
        self.steps, self.restarts = steps, restarts

    def search(self, problem: Problem) -> None:
        for aimed in each_target(problem, MOST_CLASSES):
            for restart in range(self.restarts):
                self._run(aimed.fork(restart))

    def _run(self, problem: Problem) -> None:
        delta = problem.region.start(problem.noise)
        velocity = torch.zeros_like(delta)
        for step in range(self.steps):
            if step % PRUNE_EVERY == 0:
                problem, (delta, velocity) = problem.prune(delta, velocity)
                if not len(problem):
                    return
            if step % JUMP_EVERY == 0:
                delta = jumped(problem.fork(step), delta, targeted_margin)
            velocity = MOMENTUM * velocity + problem.probe(delta, targeted_margin).gradient
            size = 0.02 + (1 + math.cos(math.pi * step / self.steps)) / 2
            delta = problem.region.step(delta, velocity, size)
        problem.logits(delta)

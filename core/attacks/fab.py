"""The targeted Fast Adaptive Boundary attack (Croce & Hein, 2020)."""

import torch

from ..batch import Batch, per_sample
from .base import PRUNE_EVERY, Attack, as_ball, require_positive
from .objectives import margin, targeted_margin
from .problem import Problem
from .targets import each_target, fewer_targets

OVERSHOOT, MOST_BIAS, RETREAT = 1.05, 0.1, 0.9
# In budgets. Without bounds, a flat gradient would throw an iterate far enough to overflow.
FARTHEST = 100


class FAB(Attack):
    """Looks for the nearest wrong answer by projecting onto the linearised boundary.

    Its iterates roam outside the budget, and count only when they are within it.

    Args:
        steps: Steps for each target.
        targets: How many wrong classes to try.
    """

    def __init__(self, steps: int = 100, *, targets: int = 9) -> None:
        require_positive(steps=steps, targets=targets)
        self.steps, self.targets = steps, targets

    @property
    def name(self) -> str:
        return "fab-t"

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        return fewer_targets(self.targets, classes)

    def search(self, problem: Problem) -> None:
        for aimed in each_target(problem, self.targets):
            self._run(aimed)

    def _run(self, problem: Problem) -> None:
        delta = torch.zeros_like(problem.region.x)
        for step in range(self.steps):
            if step % PRUNE_EVERY == 0:
                problem, (delta,) = problem.prune(delta)
                if not len(problem):
                    return
            ball, oracle = as_ball(problem, "FAB"), problem.oracle
            value, gradient, _ = oracle.probe(
                problem.perturbed(delta), targeted_margin, problem.goal
            )
            value_at_clean = value - (gradient * delta).flatten(1).sum(1)
            from_here = ball.nearest(gradient, -value, delta)
            from_clean = ball.nearest(gradient, -value_at_clean)
            near, far = ball.size(from_here), ball.size(from_clean)
            bias = per_sample((near / (near + far).clamp_min(1e-12)).clamp_max(MOST_BIAS), delta)
            delta = ball.clip((delta + OVERSHOOT * from_here).lerp(OVERSHOOT * from_clean, bias))
            if not ball.bounds:
                delta = delta.nan_to_num(0, 0, 0)
                delta = delta / per_sample((ball.size(delta) / FARTHEST).clamp_min(1), delta)

            logits = oracle.logits(problem.perturbed(delta))
            problem.record(delta, logits, only=ball.size(delta) <= 1)
            wrong = per_sample(margin(logits, problem.batch.y) > 0, delta)
            delta = torch.where(wrong, RETREAT * delta, delta)

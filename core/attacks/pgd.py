"""Projected gradient ascent, and its one-step form."""

import torch
from torch import Tensor

from .base import PRUNE_EVERY, Attack, require_positive
from .objectives import Objective, cross_entropy, log_odds, margin, named, short_name
from .problem import Problem, repeated

JUMP_EVERY = 4


def jumped(problem: Problem, delta: Tensor, objective: Objective) -> Tensor:
    """The best of δ and of those members near it that no gradient leads to, if there are any."""
    if not (others := problem.region.jumps(delta, problem.noise)):
        return delta
    tried, copies = torch.stack([delta, *others]), repeated(problem, 1 + len(others))[0]
    values = objective(copies.logits(tried.flatten(0, 1)), copies.goal).view(len(tried), -1)
    return tried[values.argmax(0), torch.arange(len(delta), device=delta.device)]


class PGD(Attack):
    """δ ← Π(δ + α·direction(∇objective)), from a random start (Madry et al., 2018).

    Args:
        steps: Steps in each run.
        step_size: α as a share of ε. By default 2.5 / steps, which can cross the ball.
        restarts: Runs in all.
        objective: "ce", "margin", "dlr", or a function of logits and labels that gives a value per
            sample. "ce" takes cross-entropy's steps, but doesn't vanish on a confident model.
        random_start: If false, start from the clean input.
    """

    def __init__(
        self,
        steps: int = 20,
        step_size: float | None = None,
        *,
        restarts: int = 1,
        objective: Objective | str = log_odds,
        random_start: bool = True,
    ) -> None:
        require_positive(steps=steps, step_size=step_size, restarts=restarts)
        self.steps, self.step_size = steps, step_size or 2.5 / steps
        self.restarts, self.objective, self.random_start = restarts, named(objective), random_start

    @property
    def name(self) -> str:
        return f"pgd-{short_name(self.objective)}-{self.steps}"

    def rank(self, logits: Tensor, y: Tensor) -> Tensor:
        # With several classes, the highest cross-entropy needn't be a wrong answer.
        return (margin if self.objective in (cross_entropy, log_odds) else self.objective)(
            logits, y
        )

    def search(self, problem: Problem) -> None:
        for restart in range(self.restarts):
            self.finish(problem.fork(restart))

    def finish(self, problem: Problem, delta: Tensor | None = None) -> None:
        """One run, with its last iterate scored too."""
        left, delta = self.ascend(problem, delta)
        if len(left):
            left.logits(delta)

    def ascend(self, problem: Problem, delta: Tensor | None = None) -> tuple[Problem, Tensor]:
        """One run. Returns the rows still open and their last iterate, which is not yet scored."""
        if delta is None:
            region = problem.region
            delta = region.start(problem.noise) if self.random_start else torch.zeros_like(region.x)
        for step in range(problem.region.useful_steps(self.steps)):
            if step % PRUNE_EVERY == 0:
                problem, (delta,) = problem.prune(delta)
                if not len(problem):
                    break
            if step % JUMP_EVERY == 0:
                delta = jumped(problem.fork(step), delta, self.objective)
            gradient = problem.probe(delta, self.objective).gradient
            delta = problem.region.step(delta, gradient, self.step_size)
        return problem, delta


class FGSM(PGD):
    """One step of the whole budget (Goodfellow et al., 2015)."""

    def __init__(
        self,
        step_size: float = 1.0,
        *,
        objective: Objective | str = log_odds,
        random_start: bool = False,
    ) -> None:
        super().__init__(1, step_size, objective=objective, random_start=random_start)

    @property
    def name(self) -> str:
        return "fgsm"

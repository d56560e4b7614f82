"""Auto-PGD (Croce & Hein, 2020)."""

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from .base import PRUNE_EVERY, Attack, require_positive
from .objectives import Objective, dlr, log_odds, named, short_name, targeted_dlr
from .problem import Problem
from .targets import each_target, fewer_targets
from .widening import widened


class APGD(Attack):
    """Gradient ascent with momentum, which halves each sample's step when it stops gaining.

    The region shapes its steps and its start.

    Args:
        steps: Steps in each run.
        objective: What an untargeted run maximises; by default as cross-entropy would.
        targets: If above 0, run the targeted DLR loss against this many wrong classes instead.
    """

    def __init__(
        self, steps: int = 100, *, objective: Objective | str = log_odds, targets: int = 0
    ) -> None:
        require_positive(steps=steps)
        self.steps, self.objective, self.targets = steps, named(objective), targets

    @property
    def name(self) -> str:
        return "apgd-t" if self.targets else f"apgd-{short_name(self.objective)}"

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        needed = 4 if self.targets else 3 if self.objective is dlr else 0
        notes = fewer_targets(self.targets, classes)
        if classes < needed:
            notes.insert(0, f"the margin replaces DLR, which needs {needed} classes")
        return notes

    def search(self, problem: Problem) -> None:
        if not self.targets:
            self._run(problem, self.objective)
            return
        for aimed in each_target(problem, self.targets):
            self._run(aimed, targeted_dlr)

    def _run(self, problem: Problem, objective: Objective) -> None:
        delta = problem.region.start(problem.noise)
        size = per_sample(problem.region.size(delta), delta)
        delta = problem.region.project(delta / size.clamp_min(1e-12))
        delta = widened(problem, delta, objective, max(2, self.steps // 4))
        value, gradient, _ = problem.probe(delta, objective)
        state = _State(delta, value, gradient)
        reviews, reviewed = checkpoints(self.steps), 0
        for step in range(1, self.steps + 1):
            if step % PRUNE_EVERY == 1:
                problem, kept = problem.prune(*vars(state).values())
                vars(state).update(zip(vars(state), kept, strict=True))
                if not len(problem):
                    return
            region, delta = problem.region, state.delta
            moved = region.ascend(delta, state.gradient, per_sample(state.step_size, delta))
            if step > 1 and (inertia := region.inertia):
                onward = delta + (1 - inertia) * (moved - delta) + inertia * (delta - state.before)
                moved = region.project(onward)
            state.move(moved, *problem.probe(moved, objective)[:2])
            if step in reviews:
                state.review(step - reviewed, first=not reviewed)
                reviewed = step


def checkpoints(steps: int) -> list[int]:
    """The steps after which each sample's progress is reviewed."""
    gap, shrink, least = (max(1, steps * percent // 100) for percent in (22, 3, 6))
    points = [gap]
    while points[-1] + (gap := max(gap - shrink, least)) <= steps:
        points.append(points[-1] + gap)
    return points


class _State:
    """One run's state. Every attribute is a tensor with a row per sample."""

    def __init__(self, delta: Tensor, value: Tensor, gradient: Tensor) -> None:
        self.delta = self.before = self.best_delta = delta
        self.value = self.best_value = self.reviewed_value = value
        self.gradient = self.best_gradient = gradient
        self.step_size = torch.full_like(value, 2.0, dtype=delta.dtype)
        self.rises = torch.zeros_like(value)
        self.halved = torch.zeros_like(value, dtype=torch.bool)

    def move(self, delta: Tensor, value: Tensor, gradient: Tensor) -> None:
        self.rises = self.rises + (value > self.value)
        self.before, self.delta, self.value, self.gradient = self.delta, delta, value, gradient
        better = value > self.best_value
        self.best_value = torch.where(better, value, self.best_value)
        self.best_delta = torch.where(per_sample(better, delta), delta, self.best_delta)
        self.best_gradient = torch.where(per_sample(better, delta), gradient, self.best_gradient)

    def review(self, gap: int, first: bool) -> None:
        """Halve the step and go back to the best point, where the run wavers or has stalled."""
        stalled = ~self.halved & (self.best_value <= self.reviewed_value) & (not first)
        self.halved = (self.rises <= 0.75 * gap) | stalled
        self.step_size = torch.where(self.halved, self.step_size / 2, self.step_size)
        back = per_sample(self.halved, self.delta)
        self.delta = torch.where(back, self.best_delta, self.delta)
        self.gradient = torch.where(back, self.best_gradient, self.gradient)
        self.reviewed_value, self.rises = self.best_value, torch.zeros_like(self.rises)

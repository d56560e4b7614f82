"""The minimum-norm search: each sample's smallest perturbation that changes the answer.

A run ascends the margin within a radius that shrinks while the answer is wrong, and grows while it
is right (Rony et al., 2019; Pintor et al., 2021). The first runs start where a linear model would
fail. Later ones start from dense noise, and reach the boundary from afar: a network that was
trained under L∞ often ignores all small changes, so its gradient near the input misleads.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..batch import per_sample
from ..threats.regions import NormRegion, dot
from .objectives import Objective, log_odds, margin, rivals, targeted_margin
from .problem import BestSoFar, Problem, repeated
from .targets import MOST_ELEMENTS

# In budgets.
SMALLEST, FARTHEST = 1e-9, 1e6
PRUNE_EVERY = 4
# A class gets a run if a linear model puts it within this many times the nearest one's distance.
# Its estimates are poorer in a region that is best searched from afar.
RIVAL_WITHIN, MOST_RIVALS = {False: 1.25, True: 2.0}, 4
# A run starts within so many times the best distance so far, and ends within that distance.
REACH = 4
# Fewer samples than this get several runs side by side.
NARROWEST, MOST_COPIES = 48, 3


class RunSettings(NamedTuple):
    """Each of its rates falls along a cosine.

    Attributes:
        size: The first step, in the region's strides.
        change: The first limit on the change of the radius' logarithm in one step.
        noise: Added to each step, as a share of its largest element.
        memory: The share of what the projection cut off that the next step gets back.
        newton: Whether the radius follows the margin's value, and not just its sign.
    """

    steps: int
    size: float = 1.0
    change: float = 0.5
    momentum: float = 0.8
    noise: float = 0.0
    memory: float = 0.0
    objective: Objective = margin
    newton: bool = False


LINEAR = RunSettings(20, 0.7, 0.4, 0.5, objective=targeted_margin, newton=True)
BRIEF = LINEAR._replace(steps=8, change=0.3)
SHORTENING = LINEAR._replace(steps=12, size=0.2, change=0.05)
FROM_AFAR = (
    RunSettings(40, 0.7, noise=0.3, memory=0.2),
    RunSettings(24, 0.7, momentum=0.7, noise=0.2, objective=log_odds),
    RunSettings(90, 1.0, 0.4, 0.5, noise=0.5, objective=targeted_margin, newton=True),
)
# One of these follows a run in a relaxed region, to make its result a member again.
ROUNDINGS = (RunSettings(12, 0.3, 0.2, memory=0.3), RunSettings(12, 1.0, 0.2, memory=0.5))


class Nearest(BestSoFar):
    """The smallest perturbation so far that changed each sample's answer.

    Attributes:
        floor: The radius that runs never go below.
    """

    def __init__(self, whole: Problem, floor: float = SMALLEST) -> None:
        super().__init__(whole.batch, region=whole.region)
        self.whole, self.floor = whole, floor
        self.began = whole.oracle.passes.total

    @property
    def radius(self) -> Tensor:
        """In budgets. It is infinite where no wrong answer is known."""
        return -self.score

    @property
    def spent(self) -> int:
        return self.whole.oracle.passes.total - self.began

    def from_linear(self, rows: Tensor, targets: Tensor, run: RunSettings = LINEAR) -> None:
        """Starts at the nearest boundaries of the linearised model, which is exact if it is so."""
        for part in self._in_parts(len(rows), targets.shape[1]):
            problem, region = self.whole[rows[part]], region_of(self.whole)[rows[part]]
            goals = [problem.targeting(target).goal for target in targets[part].T]
            probes = problem.oracle.probes(problem.batch, targeted_margin, goals)
            starts = torch.stack([region.nearest(p.gradient, -1.0001 * p.value) for p in probes])
            sizes = torch.stack([region.size(start) for start in starts.nan_to_num_(0, 0, 0)])
            sizes, order = sizes.masked_fill(sizes == 0, FARTHEST).sort(dim=0, stable=True)
            within = RIVAL_WITHIN[region.from_afar]
            near = (sizes <= within * sizes[0])[: 1 if run is BRIEF else MOST_RIVALS]
            rank, at = near.nonzero().T
            chosen, own = order[rank, at], rows[part][at]
            aimed = self.whole[own].targeting(targets[part][at, chosen])
            if self.floor == 1:  # Runs may never visit the worst case within the budget itself.
                gradients = torch.stack([probe.gradient for probe in probes])[chosen, at]
                aimed.logits(aimed.region.extreme(gradients))
            self._run(aimed, own, region_of(aimed), starts[chosen, at], run)

    def from_afar(self, rows: Tensor, run: RunSettings, number: int) -> None:
        """Starts from noise that is everywhere as high as the best perturbation is at its peak.

        A targeted run aims at the class which that perturbation gives.
        """
        copies = copies_of(len(rows))
        for part in self._in_parts(len(rows), copies):
            problem, _ = repeated(self.whole[rows[part]].fork("afar", number), copies)
            own, region = rows[part].repeat(copies), region_of(problem)
            if run.objective is targeted_margin:
                problem = _aimed_as(problem, self.delta[own])
            known = per_sample(self.radius[own].isfinite(), region.x)
            height = region.peak(self.delta[own]).where(known, region.unit * 4.0**number)
            start = region.spanned(height * (2 * problem.noise.uniform(region.x) - 1))
            if (relaxed := region.relaxed()) is region:
                self._run(problem, own, region, start, run)
                continue
            rounding = ROUNDINGS[number % len(ROUNDINGS)]._replace(objective=run.objective)
            soft = run._replace(steps=run.steps - rounding.steps // 2)
            problem, own, delta = self._run(problem, own, relaxed, start, soft)
            if len(problem):
                region = region_of(problem)
                radius = region.next_smaller(-1.5 * region.relaxed().size(delta)).abs()
                self._run(problem, own, region, delta, rounding, radius)

    def from_known(self, rows: Tensor, delta: Tensor) -> None:
        """Shortens perturbations that another attack has found."""
        problem = _aimed_as(self.whole[rows], delta)
        self._run(problem, rows, region_of(problem), delta, SHORTENING)

    def _in_parts(self, count: int, copies: int) -> tuple[Tensor, ...]:
        together = max(1, MOST_ELEMENTS // (copies * self.delta[0].numel()))
        return torch.arange(count, device=self.y.device).split(together)

    def _run(
        self,
        problem: Problem,
        rows: Tensor,
        space: NormRegion,
        delta: Tensor,
        run: RunSettings,
        radius: Tensor | None = None,
    ) -> tuple[Problem, Tensor, Tensor]:
        """Returns what is still open at the end: the problem, its rows, and their last iterate.

        Args:
            space: The region that it moves in: the problem's own, or a relaxation of that.
        """
        is_own = space is problem.region
        radius = space.size(delta) if radius is None else radius
        radius = radius.where(radius > 0, 1).clamp(SMALLEST, FARTHEST)
        state = _Rows.at(problem, rows, space.resized(radius).project(delta), radius)
        for step in range(run.steps):
            if step % PRUNE_EVERY == 0 and (settled := problem.settled()).any():
                keep = (~settled).nonzero()[:, 0]
                problem, space, state = problem[keep], space[keep], state[keep]
                if not len(problem):
                    break
            value, gradient = self._scored(problem, state, run)
            rate = (1 + math.cos(math.pi * step / run.steps)) / 2
            state.resize(space, value, gradient, 0.005 + run.change * rate, run.newton)
            if is_own:
                best = space.next_smaller(self.radius[state.rows])
                state.radius = state.radius.minimum(best * (1 + (REACH - 1) * rate))
            state.radius = state.radius.clamp(self.floor if is_own else SMALLEST, FARTHEST)
            state.move(space.resized(state.radius), gradient, run, rate)
        return problem, state.rows, state.delta

    def _scored(self, problem: Problem, state: "_Rows", run: RunSettings) -> tuple[Tensor, Tensor]:
        """The margin that the run follows, and its objective's gradient."""
        probe = problem.oracle.probe(problem.perturbed(state.delta), run.objective, problem.goal)
        value = margin(probe.logits, problem.batch.y).nan_to_num(torch.inf)
        size = problem.region.size(state.delta)
        self.record(state.rows, state.delta, (-size).masked_fill(value <= 0, -torch.inf))
        problem.record(state.delta, probe.logits, only=size <= 1 + 1e-6)
        followed = probe.value.nan_to_num(1) if run.objective is targeted_margin else value
        return followed.to(size.dtype), probe.gradient


@dataclass
class _Rows:
    """A run's rows.

    Attributes:
        crossed: Whether the row has been beyond the boundary.
        cut: What the last projection cut off.
        phase, frequency: Each element's noise is a sawtooth, which is cheaper than fresh draws.
    """

    rows: Tensor
    delta: Tensor
    radius: Tensor
    crossed: Tensor
    velocity: Tensor
    cut: Tensor
    phase: Tensor
    frequency: Tensor

    @classmethod
    def at(cls, problem: Problem, rows: Tensor, delta: Tensor, radius: Tensor) -> "_Rows":
        zeros, frequency = torch.zeros_like(delta), problem.noise.fork("steps").uniform(delta)
        return cls(rows, delta, radius, radius < 0, zeros, zeros, 4096 * frequency, frequency)

    def __getitem__(self, keep: Tensor) -> "_Rows":
        return _Rows(*(value[keep] for value in vars(self).values()))

    def resize(
        self, space: NormRegion, value: Tensor, gradient: Tensor, most: float, newton: bool
    ) -> None:
        wrong = value > 0
        self.crossed = self.crossed | wrong
        # The share by which a linear model would have δ grow, to end on the boundary.
        wanted = -value / dot(gradient, self.delta).abs().clamp_min(1e-30)
        change = wanted.clamp(-most, most) if newton else most * (1 - 2 * wrong)
        change = change.where(self.crossed, wanted.clamp(min(most, 0.7), 0.7))
        smaller = self.radius.minimum(space.next_smaller(space.size(self.delta)))
        self.radius = smaller.where(wrong, self.radius).clamp_min(SMALLEST) * change.exp()

    def move(self, space: NormRegion, gradient: Tensor, run: RunSettings, rate: float) -> None:
        steepness = per_sample(gradient.abs().flatten(1).amax(1), gradient).clamp_min(1e-30)
        self.velocity = (gradient / steepness).add_(self.velocity, alpha=run.momentum)
        step = space.stride(self.delta, self.velocity) * (run.size * (0.1 + 0.9 * rate))
        moved = self.delta + step
        if run.noise:
            self.phase = (self.phase + self.frequency).frac_()
            noise = space.spanned(space.peak(step) * (self.phase - 0.5))
            moved.add_(noise, alpha=2 * run.noise * rate)
        if run.memory:
            moved.add_(self.cut, alpha=run.memory)
        self.delta = space.project(moved)
        self.cut = moved - self.delta if run.memory else self.cut


def _aimed_as(problem: Problem, delta: Tensor) -> Problem:
    logits = problem.oracle.logits(problem.perturbed(delta))
    return problem.targeting(rivals(logits, problem.batch.y)[:, 0])


def copies_of(samples: int) -> int:
    return max(1, min(MOST_COPIES, NARROWEST // max(1, samples)))


def region_of(problem: Problem) -> NormRegion:
    assert isinstance(problem.region, NormRegion)
    return problem.region

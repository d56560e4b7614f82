"""The stage that also finds each sample's smallest breaking budget, with a minimum-norm search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from ...attacks.distances import distances
from ...attacks.minimum_norm import region_of
from ...attacks.problem import Problem
from ...batch import Batch, per_sample
from ...errors import ToughenError
from ...tasks.views import is_narrowed
from ..curves import with_distances
from ..line_search import shrink
from ..outcomes import Scoring
from ..probing.diagnostics import gradient_faults
from ..probing.findings import MASKING
from ..probing.oracles import GuardedOracle, unless_refused
from ..recheck import Recheck
from ..results import Evaluation
from .base import EvalContext
from .gradients import GradientSearch, GradientStage
from .search import Search
from .worst_cases import Share

if TYPE_CHECKING:
    from ..suites.base import AttackSuite

# At an effort of 1: the passes for each sample, and the least gain that earns another round.
PASSES, TOLERANCE = 600, 0.003
# A curve may take so many times what the threat's own budget took, and so many passes for each
# survivor, but no more than the suite would. Any may take passes of so many elements in all.
CURVE_SHARE, CURVE_PASSES, CURVE_ELEMENTS = 2, 400, 2**22
# A perturbation ends so near the boundary that the recheck may need it a little longer.
STRETCHES = (1.0, 1.002, 1.02, 1.2)


class DistanceStage(GradientStage):
    """Attacks as a `GradientStage` does, and measures the distances too.

    Attributes:
        leads: Whether the distances are the aim, and so come before the attacks. If not, they
            follow them, and cost about what a few further budgets would.
    """

    refusal = (
        "The suite distance needs gradients, which a black box lacks. Use the suite fast, with "
        "further budgets in eps for a curve."
    )

    def __init__(self, context: EvalContext, suite: "AttackSuite", leads: bool = False) -> None:
        super().__init__(context, suite)
        self.leads = leads
        if not self.job.threat.is_norm:
            raise ToughenError(
                f"The suite distance needs a norm, and the threat {self.job.described['name']} is "
                "none. Use the suite fast, with further budgets in eps for a curve."
            )

    def search(self, batch: Batch, share: Share) -> Search:
        if is_narrowed(batch) or not self.context.level:
            return super().search(batch, share)
        return DistanceSearch(self, batch, share)

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        return with_distances(result, scoring, self.context.level)


class DistanceSearch(GradientSearch):
    """Runs the minimum-norm search once, whatever the budgets.

    Attributes:
        distance: Each sample's smallest, as the recheck has confirmed it.
        delta, answers: The perturbations of that size, and the model's answers to them.
    """

    def __init__(self, stage: DistanceStage, batch: Batch, share: Share) -> None:
        super().__init__(stage, batch, share)
        self.leads, self.region = stage.leads, self.recheck.region
        self.began, self.is_measured = self.tested.passes.total, False
        self.distance = torch.full_like(self.breaking, torch.inf)
        self.delta, self.answers = torch.zeros_like(self.region.x), self.attacked.clone()

    def by_level(self, levels: Sequence[float] = ()) -> Iterator[float]:
        yield from super().by_level(levels)
        own = self.job.threat.level
        late = (self.distance <= own) & (self.breaking > own)
        self.worst[late] = self.region.apply(self.delta)[late]
        self.attacked[late] = self.answers[late]
        furthest = torch.inf if self.job.whole_curve else max(self.stage.context.levels)
        known = self.distance.where(self.distance <= furthest, torch.inf)
        self.breaking = self.breaking.minimum(known)

    def _attack(self, stretch: float | None) -> None:
        effort, samples = self.job.effort, len(self.batch)
        if self.leads and not self.is_measured:
            self._measure(PASSES * effort * samples, TOLERANCE / effort)
        if len(rows := ((self.distance <= self.level) & ~self.recheck.broken).nonzero()[:, 0]):
            with self._recorded("minimum-norm", 0):
                self.recheck.record(rows, self.delta[rows], torch.full_like(rows, 2**30))
        super()._attack(stretch)
        if not self.is_measured and self.level == self.job.threat.level:
            spent, cheap = self.tested.passes.total - self.began, CURVE_ELEMENTS * effort
            further = CURVE_SHARE * spent + CURVE_PASSES * effort * int(
                (~self.recheck.broken).sum()
            )
            further = min(further, PASSES * effort * samples)
            allowed = max(further, cheap / self.region.x[0].numel())
            self._measure(allowed, TOLERANCE / effort)

    def _measure(self, allowed: float, tolerance: float) -> None:
        tested, self.is_measured = self.tested, True
        if not len(rows := (self.recheck.predicted == self.batch.y).nonzero()[:, 0]):
            return

        def search(oracle: GuardedOracle) -> Problem:
            """Returns the samples, each with the region in which it was broken."""
            asked = tested.for_batch(oracle, self.batch)
            problem = Problem.of(asked, self.batch, self.region, self.noise.fork("distance"))[rows]
            nearest = distances(problem, allowed, tolerance)
            radius = nearest.radius.nan_to_num(posinf=1)
            problem = replace(problem, region=region_of(problem).resized(radius))
            if len(found := nearest.radius.isfinite().nonzero()[:, 0]):
                self._confirm(problem[found], nearest.delta[found])
            return problem

        with self._recorded("minimum-norm", len(rows)):
            near = search(tested.exact)
            if self.leads and "limited-attacker" not in tested.seen:
                near = replace(near, oracle=replace(near.oracle, target=None))
                tested.seen |= gradient_faults(near, "random-model" in tested.seen, tested.opaque)
            if "squashed-output" in tested.seen:
                search(tested.raw)
            if tested.seen & MASKING:
                with unless_refused():
                    search(self._relaxed()[1])

    def _confirm(self, problem: Problem, delta: torch.Tensor) -> None:
        """Enters those perturbations that fool the model itself, shortened as far as they do."""
        roomy = region_of(problem).resized(delta.new_full((len(delta),), STRETCHES[-1]))
        recheck = Recheck(self.recheck.oracle, problem.batch, roomy)
        for stretch in STRETCHES:
            recheck.delta = recheck.delta.where(
                per_sample(recheck.broken, delta), roomy.project(stretch * delta)
            )
            recheck.check(~recheck.broken)
        # A random model can be wrong on the clean input this time.
        fooled = recheck.broken & (recheck.predicted == problem.batch.y)
        if not len(at := fooled.nonzero()[:, 0]):
            return
        (delta, answers), rows = shrink(recheck, at), problem.rows[at]
        distance = self.region[rows].distance(delta, self.job.threat.level)
        nearer = distance < self.distance[rows]
        self.distance[rows[nearer]] = distance[nearer]
        self.delta[rows[nearer]], self.answers[rows[nearer]] = delta[nearer], answers[nearer]

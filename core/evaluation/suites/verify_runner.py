"""Tries to prove the samples of each chunk that the attacks left, and reports on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from ...attacks.objectives import margin
from ...batch import Batch
from ...errors import ToughenError
from ...models.black_box import box_in
from ...runtime import distributed
from ...task import is_classification
from ...tasks.views import plain
from ...verification.cascade import LINEAR_WORK, MOST_HELD, MOST_KEPT, Cascade
from ...verification.claims import Claims
from ...verification.domain import provable
from ...verification.faithful import require_one_path, require_same_scores
from ...verification.graph import Graph, signature, weights_of
from ...verification.journal import Journal, digest
from ...verification.linear import LinearBounds
from ...verification.specification import (
    Specification,
    both_ends,
    class_margins,
    limits_of,
    within,
    worst_between,
)
from ...verification.workers import cores
from ..job import Columns, EvalJob
from ..line_search import shrink
from ..probing.model_under_test import ModelUnderTest
from ..recheck import Recheck
from ..results import Evaluation, Point, Score
from ..runner import Outcomes
from .verify import Verify
from .verify_warnings import cautions

# A class must lead by this much, so that no softmax or sigmoid after the scores rounds to a tie.
LEAD = 1e-5
# Bounds hold each weight twice, in float64.
MOST_WEIGHTS = 6 * 10**7
# What linear bounds may spend on the outputs of all samples together, and the most samples.
TIGHTENING_WORK, MOST_TIGHTENED = 6e11, 4000
NO_FUNCTION = {
    "random-model": "its output is random; make it deterministic in eval mode",
    "batch-dependent": "a sample's output depends on the rest of its batch; give BatchNorm running "
    "statistics",
}


class Prover:
    """Refuses, when it is made, a model or a threat that it couldn't bound."""

    def __init__(self, suite: Verify, job: EvalJob, tested: ModelUnderTest, first: Batch) -> None:
        self.suite, self.job, self.tested, self.columns = suite, job, tested, Columns(job)
        self.model = tested.deployed
        self.weights, self.graphs = weights_of(self.model), dict[tuple, Graph]()
        if box_in(tested.model):
            raise ToughenError(
                "A black box can't be bounded, because it has no graph. Give the model as an "
                "nn.Module, or attack it with the suite fast."
            )
        provable(job.threat.bind(first), first, "the suite verify")
        if job.target:
            raise ToughenError("The suite verify proves against every class; leave out target.")
        for code in NO_FUNCTION.keys() & tested.seen:
            raise ToughenError(f"The model can't be bounded, because {NO_FUNCTION[code]}.")
        self.fits = sum(weight.numel() for weight in tested.model.parameters()) <= MOST_WEIGHTS
        graph, self.chances = self._graph(first), "probabilities" in tested.seen
        if not is_classification(first.task):
            limits_of(job.task, plain(first).y)
            if self.chances and not graph.squashing:
                raise ToughenError(
                    "The model can't be bounded, because its probabilities don't come from a last "
                    "sigmoid. Have it return logits."
                )
        self.tightening = TIGHTENING_WORK * suite.work

    @cached_property
    def cascade(self) -> Cascade:
        suite, job = self.suite, self.job
        settings = suite.seconds, suite.steps, suite.work
        context = digest(settings, self.weights.values()) if job.scratch else ""
        _, rank, among = distributed.state()
        workers = suite.workers or max(1, cores() // among)
        journal = Journal(job.scratch and job.scratch / f"proofs-{rank}.jsonl")
        return Cascade(*settings, workers, journal, context, lambda: self.advance(0))

    def run(
        self,
        batch: Batch,
        outcomes: Outcomes,
        levels: Sequence[float],
        advance: Callable[[float], None],
    ) -> Outcomes:
        """The outcomes, with what the exact search broke. It runs at the threat's own budget."""
        self.advance, own = advance, self.job.threat.level
        proved = torch.full_like(outcomes.breaking_eps, -1)
        worst = batch.with_inputs(outcomes.adversarial)
        order = margin(self.tested.reference.logits(worst), batch.y).argsort(stable=True)
        above, below = (level for level in levels if level > own), (x for x in levels if x < own)
        last = own
        for level in (own, *sorted(above), *sorted(below, reverse=True)):
            # A proof covers every smaller budget, and one that fails would fail on a larger one.
            wanted = (outcomes.breaking_eps > level) & (proved < level)
            wanted, last = wanted & (proved >= last) if level > own else wanted, level
            if not (rows := order[wanted[order]].tolist()):
                continue
            if not self.fits:
                self.cascade.record("intervals", level).skip("memory", len(rows))
                continue
            claims = self._claims(batch, level)
            settled, points = self.cascade.run(claims, rows, level, exact=level == own)
            self._compare(claims, [row for row in settled if proved[row] < 0], worst)
            proved[settled] = level
            outcomes = self._rechecked(claims, points, outcomes) if points else outcomes
        self.columns.add(proved=proved)
        return outcomes

    @torch.no_grad()
    def worst_outputs(self, chunk: Batch) -> Tensor:
        """Under another task, the worst value that bounds allow each output within the threat.

        Intervals bound every sample, and linear bounds tighten as many as their work allows.
        """
        own, ends = plain(chunk), partial(both_ends, width=self._graph(chunk).width)
        claims = self._claims(chunk, self.job.threat.level)
        claims = replace(claims, specification=lambda rows: ends(rows.double()))
        every = torch.arange(len(chunk), device=chunk.x.device)
        bounds = chunk.x.new_full((len(chunk), 2 * own.y[0].numel()), -torch.inf).double()
        if self.fits and claims.typical.peak_memory <= MOST_HELD:
            bounds = torch.cat([claims.lowest(rows) for rows in every.split(claims.piece)])
            self._compare(claims, every.tolist(), chunk)
        tightened = self.fits and claims.typical.memory <= MOST_KEPT and claims.typical.nonlinear
        for row in every.tolist() if tightened else ():
            if self.tightening <= 0:
                break
            network, domain, specification = claims.sample(row)
            linear = LinearBounds(network, domain, LINEAR_WORK * self.suite.work, quick=True)
            bounds[row] = bounds[row].fmax(linear.optimised(specification, 0))
            self.tightening -= max(linear.work, TIGHTENING_WORK / MOST_TIGHTENED)
        return worst_between(own.task, own.y, bounds.nan_to_num(-torch.inf, -torch.inf))

    def concluded(self, result: Evaluation) -> Evaluation:
        proved, records = self.columns.whole()["proved"], self.cascade.records
        for others in self.job.from_others(records):
            for (level, name), other in others.items():
                self.cascade.record(name, level).add(other)
        own, classes = self.job.threat.level, self.tested.classes
        curve = [
            Point(p.eps, Score.of(proved >= p.eps, result.labels, classes)) for p in result.curve
        ]
        stages = [r for r in records.values() if r.tried or r.skipped]
        stages.sort(key=lambda record: record.eps)
        verified = next(point.robust for point in curve if point.eps == own)
        return replace(
            result,
            proved=proved >= own,
            proved_eps=proved,
            verified=verified,
            verified_curve=curve,
            stages=stages,
            warnings=result.warnings + cautions(verified, result.robust, stages, own),
        )

    def _graph(self, batch: Batch) -> Graph:
        if (key := signature(batch)) not in self.graphs:
            self.graphs = {key: Graph(self.model, batch)}
            require_one_path(self.model, batch, self.tested.passes.fit or self.job.batch_size)
        return self.graphs[key]

    def _claims(self, batch: Batch, level: float) -> Claims:
        graph = self._graph(batch)
        chance = self.chances and not graph.squashing

        def specification(rows: Tensor) -> Specification:
            if not is_classification(batch.task):
                return within(*limits_of(self.job.task, plain(batch).y[rows].double()), LEAD)
            return class_margins(batch.y[rows], graph.width, torch.float64, LEAD, 0.5 * chance)

        region = provable(self.job.threat.at(level).bind(batch), batch, "the suite verify")
        return Claims(graph, self.weights, batch, region, specification)

    def _compare(self, claims: Claims, settled: list[int], inputs: Batch) -> None:
        """On each sample that the graph's bounds speak for, it has to agree with the model."""
        size = min(claims.piece, self.job.batch_size)
        for rows in torch.tensor(settled, device=inputs.x.device).split(size) if settled else ():
            require_same_scores(self.model, claims, rows, inputs[rows])

    def _rechecked(self, claims: Claims, points: dict[int, Tensor], found: Outcomes) -> Outcomes:
        """A counterexample breaks a sample only as an attack's does: on the model itself."""
        rows = torch.tensor(list(points), device=claims.batch.x.device)
        batch, region, level = claims.batch[rows], claims.region[rows], self.job.threat.level
        recheck = Recheck(self.tested.reference, batch, region)
        recheck.delta = region.project((torch.stack([*points.values()]) - region.x).to(region.x))
        recheck.check(~recheck.broken)
        if not len(broken := recheck.broken.nonzero()[:, 0]):
            return found
        self.cascade.record("exact", level).broken += len(broken)
        found = Outcomes(*(tensor.clone() for tensor in found))
        sizes = region[broken].size(shrink(recheck, broken)[0]).double()
        found.breaking_eps[rows[broken]] = level * sizes.clamp(1e-12, 1)
        found.attacked[rows[broken]] = recheck.attacked[broken]
        found.adversarial[rows[broken]] = region.apply(recheck.delta)[broken]
        return found

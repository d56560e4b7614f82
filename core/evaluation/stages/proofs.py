"""The stage that tries to prove the samples that the attacks left."""

import time
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...attacks.objectives import margin
from ...batch import Batch
from ...data.inputs import count
from ...errors import ToughenError
from ...models.access import Access
from ...runtime import distributed
from ...task import is_classification
from ...tasks.views import plain
from ...verification.branching.lanes import usual_workers
from ...verification.cascade import LINEAR_WORK, MOST_HELD, MOST_KEPT, Cascade
from ...verification.claims import Claims
from ...verification.domain import provable
from ...verification.faithful import require_one_path, require_same_scores
from ...verification.graph import Graph, signature, weights_of
from ...verification.journal import Attempt, Journal, digest
from ...verification.linear import LinearBounds
from ...verification.reasons import code_of
from ...verification.records import StageRecord
from ...verification.specification import (
    Specification,
    both_ends,
    class_margins,
    limits_of,
    within,
    worst_between,
)
from ..figures import stacked
from ..line_search import shrink
from ..outcomes import Outcomes, Scoring
from ..recheck import Recheck
from ..results import Evaluation
from .base import EvalContext, EvalStage
from .proof_warnings import cautions
from .views import view_of

if TYPE_CHECKING:
    from ..suites.verify import Verify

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


def with_proofs(result: Evaluation, scoring: Scoring, context: EvalContext) -> Evaluation:
    """With the samples that are proved, and what each stage did for that."""
    found, totals = scoring.outcomes, dict[tuple[float, str], StageRecord]()
    for part in context.tested.log.proofs:
        totals.setdefault((part.eps, part.name), StageRecord(part.name, part.eps)).add(part)
    stages = sorted((r for r in totals.values() if r.tried or r.skipped), key=lambda r: r.eps)
    assert found.proved is not None
    return replace(
        result,
        verified=scoring.share(found.proved, found.proved_measures),
        verified_curve=scoring.verified_curve(context.levels),
        stages=stages,
    )


class ProofStage(EvalStage):
    needs = Access.GRAPH
    refusal = (
        "A black box can't be bounded, because it has no graph. Give the model as an nn.Module, "
        "or attack it with the suite fast."
    )

    def __init__(self, context: EvalContext, suite: "Verify") -> None:
        super().__init__(context)
        job, tested, first = self.job, self.tested, context.first
        self.suite, self.model = suite, tested.deployed
        self.weights, self.graphs = weights_of(self.model), dict[tuple, Graph]()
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
        total = count(job.data)
        self.seconds_left, self.samples_left = 60 * suite.minutes, total and total / job.place[1]

    @cached_property
    def cascade(self) -> Cascade:
        suite, job, meter = self.suite, self.job, self.context.meter
        context = digest(version("toughen"), self.weights.values()) if job.findings else ""
        workers = suite.workers or usual_workers(self.context.first.x.device)
        journal = Journal(job.findings, distributed.state()[1])
        settings, levels = (
            (suite.seconds, suite.steps, suite.work, workers),
            len(self.context.levels),
        )
        return Cascade(*settings, journal, context, lambda share: meter.advance(share / levels))

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        """Branch and bound runs at the threat's own budget, and may break samples too."""
        assert found.adversarial is not None
        own, known, until = self.context.level, len(self.cascade.records), self._allot(len(chunk))
        proved, attempts = torch.full_like(found.breaking_eps, -1), dict[int, Attempt]()
        worst = chunk.with_inputs(found.adversarial.to(chunk.x.device))
        order = margin(self.tested.reference.logits(worst), chunk.y).argsort(stable=True).cpu()
        last = own
        for level in sorted(self.context.levels, key=lambda eps: (eps < own, abs(eps - own))):
            # A proof covers every smaller budget, and one that fails would fail on a larger one.
            wanted = (found.breaking_eps > level) & (proved < level)
            wanted, last = wanted & (proved >= last) if level > own else wanted, level
            if not (rows := order[wanted[order]].tolist()):
                continue
            made, breaks = self._attempted(chunk, rows, level, until)
            settled = [row for row, attempt in made.items() if attempt.proved]
            if unchecked := [row for row in settled if proved[row] < 0]:
                self._compare(self._claims(chunk, level), unchecked, worst)
            proved[settled], attempts = level, made if level == own else attempts
            found = found.merge(*breaks, level=own)
        self.seconds_left = self.cascade.deadline - time.monotonic()
        self.tested.log.proofs += list(self.cascade.records.values())[known:]
        proofs = replace(_with_reasons(found, attempts), proved=proved >= own, proved_eps=proved)
        if not is_classification(chunk.task):
            outputs = self._worst_outputs(chunk)
            measures = stacked(self.job.task, outputs, plain(chunk).y)
            proofs = replace(proofs, proved_outputs=outputs, proved_measures=measures)
        return found.merge(proofs, level=own)

    def _allot(self, samples: int) -> float:
        """When branching has to end on a chunk, which gets its share of the time that is left."""
        share = min(1.0, samples / max(self.samples_left, 1)) if self.samples_left else 0.5
        self.samples_left = self.samples_left and max(1, self.samples_left - samples)
        self.cascade.deadline = (now := time.monotonic()) + self.seconds_left
        return now + share * self.seconds_left

    def _attempted(
        self, chunk: Batch, rows: list[int], level: float, until: float
    ) -> tuple[dict[int, Attempt], list[Outcomes]]:
        """What came of each row, and the outcomes of those that were broken."""
        if not self.fits:
            self.cascade.record("intervals", level).skip("memory", len(rows))
            return dict.fromkeys(rows, Attempt("intervals", reason="size")), []
        broken = list[Outcomes]()

        def breaks(row: int, point: Tensor) -> bool:
            broken.append(self._rechecked(chunk, row, point))
            return len(broken[-1]) > 0

        claims, is_own = self._claims(chunk, level), level == self.context.level
        return self.cascade.run(claims, rows, level, breaks if is_own else None, until), broken

    @torch.no_grad()
    def _worst_outputs(self, chunk: Batch) -> Tensor:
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
            linear = LinearBounds(network, domain, LINEAR_WORK * self.suite.work, "dense")
            bounds[row] = bounds[row].fmax(linear.optimised(specification, 0))
            self.tightening -= max(linear.work, TIGHTENING_WORK / MOST_TIGHTENED)
        return worst_between(own.task, own.y, bounds.nan_to_num(-torch.inf, -torch.inf))

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        result = with_proofs(result, scoring, self.context)
        assert result.verified is not None
        level, found = self.context.level, scoring.outcomes
        added = cautions(result.verified, result.robust, result.stages, level, found)
        return replace(result, warnings=result.warnings + added)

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

    def _rechecked(self, chunk: Batch, row: int, point: Tensor) -> Outcomes:
        """A counterexample breaks a sample only as an attack's does: on the model itself."""
        rows = torch.tensor([row], device=chunk.x.device)
        batch, level = chunk[rows], self.job.threat.level
        region = self.job.threat.bind(batch)  # The proof's own may be wider.
        recheck = Recheck(self.tested.reference, batch, region)
        recheck.delta = region.project((point.view_as(region.x) - region.x).to(region.x))
        recheck.check(~recheck.broken)
        if not len(broken := recheck.broken.nonzero()[:, 0]):
            return Outcomes.empty()
        sizes = region[broken].size(shrink(recheck, broken)[0]).double().clamp(1e-12, 1)
        answers = batch.y[broken], recheck.predicted[broken], recheck.attacked[broken]
        found = replace(
            Outcomes.of(*answers, level * sizes, level),
            index=rows[broken],
            adversarial=region.apply(recheck.delta)[broken],
        )
        return view_of(self.context).rechecked(batch[broken], found)


def _with_reasons(found: Outcomes, attempts: dict[int, Attempt]) -> Outcomes:
    bound = torch.full((len(found),), -torch.inf, dtype=torch.float64)
    codes = torch.zeros(len(found), dtype=torch.uint8)
    for row, attempt in attempts.items():
        if attempt.reason is not None:
            bound[row], codes[row] = attempt.lowest, code_of(attempt.reason)
    return replace(found, open_bound=bound, open_reason=codes)

"""The stage that settles each sample of a tree ensemble: proved, or broken."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ...attacks.base import Attack
from ...batch import Batch
from ...data.columns import with_gaps
from ...errors import ToughenError
from ...models.access import Access
from ...models.trees.ensemble import NotTrees
from ...models.trees.model import TreeModel
from ...tasks.views import is_maximised, is_narrowed
from ...threats.rows import RowRegion
from ...verification.records import StageRecord
from ...verification.trees.cells import Extent, Grid, grid_of
from ...verification.trees.goals import Goals, goals_of
from ...verification.trees.reach import Questions, Rules
from ...verification.trees.search import ROUNDS, TreeSearch, Verdicts
from ...warnings import Caution
from ..curves import with_distances
from ..outcomes import Outcomes, Scoring
from ..probing.box_under_test import BoxUnderTest
from ..recheck import Recheck, predictions
from ..results import Evaluation
from .base import EvalContext
from .proofs import with_proofs
from .search import AttackStage, Search
from .worst_cases import Share

if TYPE_CHECKING:
    from ..suites.base import AttackSuite

# At an effort of 1: the time for one sample, and the share of it at a curve's other budgets.
SECONDS, ELSEWHERE = 10.0, 0.05
# A distance is exact once nothing breaks within this share less.
NEARER = 1e-5
# How far beyond a threshold a row is shown, as a share of the value.
PAST = 1e-6
# The samples on which the trees, as they were read, must decide as the model does.
COMPARED = 128


def tree_stages(context: EvalContext, suite: "AttackSuite", **keys: Any) -> list["TreeStage"]:
    """The stage, if the model has trees that can be searched. If they can't, a warning says why."""
    if Access.TREES not in context.access:
        return []
    try:
        return [TreeStage(context, suite, **keys)]
    except NotTrees as reason:
        if suite.needs_preflight:  # Only an exact search can do what it asks.
            raise ToughenError(
                f"The suite {suite.name} can't search these trees exactly, because {reason}. The "
                "suite fast attacks them by queries."
            ) from reason
        assert isinstance(context.tested, BoxUnderTest)
        context.tested.obstacle = str(reason)
        return []


class TreeStage(AttackStage):
    """`proved` has the largest budget at which each sample is, by its index."""

    needs = Access.TREES
    tested: BoxUnderTest

    def __init__(
        self,
        context: EvalContext,
        suite: "AttackSuite",
        seconds: float = SECONDS,
        distances: bool = False,
    ) -> None:
        super().__init__(context, suite)
        self.seconds, self.finds_distances = seconds * self.job.effort, distances
        self.proved, self.timeouts = dict[int, float](), dict[tuple[float, bool], int]()
        first = context.first
        if RowRegion.of(self.job.threat.bind(first)) is None:
            raise NotTrees("the threat isn't a budget in L∞, L2, L1 or L0 for single values")
        self.trees: TreeModel = self.tested.box._source.trees().fitted(self.rows_of(first))
        self._require_same_answers(first[:COMPARED])
        self.chunk, self.grid = first, self._grid(first)

    def planned(self) -> list[Attack]:
        return []

    def search(self, batch: Batch, share: Share) -> Search:
        return ExactSearch(self, batch, share)

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        if chunk is not self.chunk:
            self.chunk, self.grid = chunk, self._grid(chunk)
        self.proved.clear()
        found, own = super().run(chunk, found), self.context.level
        assert chunk.index is not None
        # A sample of the attacker's target class isn't searched, and holds at every budget.
        levels = [self.proved.get(at, max(self.context.levels)) for at in chunk.index.tolist()]
        proved = torch.tensor(levels, dtype=torch.float64).masked_fill(~found.correct, -1)
        return found.merge(replace(found, proved=proved >= own, proved_eps=proved), level=own)

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        result, level = with_proofs(result, scoring, self.context), self.context.level
        counts, cautions = self.counter(level), []
        assert result.verified is not None
        left = {
            "samples are neither proved nor broken, so the robust figure may be too high": (
                result.robust.correct - result.verified.correct
            ),
            "distances may be too long": counts["open-distance"],
            "worst cases may be too mild": counts["open-maximum"],
        }
        if found := [f"{count:,} {what}" for what, count in left.items() if count > 0]:
            message = (
                f"The exact search ran out of time: {', and '.join(found)}. Raise the effort, as "
                "with eval.effort=10."
            )
            cautions.append(Caution("search-unfinished", message, doubt=True))
        result = replace(result, warnings=[*result.warnings, *cautions])
        return with_distances(result, scoring, level) if self.finds_distances else result

    def rows_of(self, batch: Batch) -> np.ndarray:
        """Where the model takes a mask, that marks gaps."""
        has_gaps = batch.valid is not None and self.tested.box._source.takes("mask")
        return with_gaps(batch.x, batch.valid if has_gaps else None)

    def goals(self, batch: Batch) -> Goals:
        target = self.job.target
        return goals_of(self.trees.ensemble, batch, target.at(batch) if target else None)

    def _grid(self, chunk: Batch) -> Grid:
        """For all that any budget of the curve reaches."""
        region = RowRegion.of(self.job.threat.at(max(self.context.levels)).bind(chunk))
        assert region is not None
        gaps, rules = np.isnan(self.rows_of(chunk)), Rules.of(region)
        low, high = (np.ma.array(end.cpu().double().numpy(), mask=gaps) for end in region.ends)
        ends = low.min(0).filled(0), high.max(0).filled(0)
        dtype = np.float64 if chunk.x.dtype == torch.float64 else np.float32
        return grid_of(self.trees, Extent(*ends, rules.whole, rules.category, dtype), gaps.any(0))

    def _require_same_answers(self, batch: Batch) -> None:
        aimed = batch if self.job.target is None else replace(batch, y=torch.zeros_like(batch.y))
        goals, reference = self.goals(aimed), self.tested.for_batch(self.tested.reference, batch)
        values = goals.values(self.trees.ensemble.sums(self.trees.features(self.rows_of(batch))))
        fails = (predictions(reference.logits(aimed)) != aimed.y).cpu().numpy()
        if np.where(fails, (values < -goals.slack).all(1), (values > goals.slack).any(1)).any():
            raise NotTrees("its answers aren't those of its trees")


class ExactSearch(Search):
    """It keeps inputs and not perturbations, since x + δ may round to a threshold's other side.

    Attributes:
        proved: The largest budget at which each sample is proved.
    """

    stage: TreeStage

    def __init__(self, stage: TreeStage, batch: Batch, share: Share) -> None:
        reference = stage.tested.for_batch(stage.tested.reference, batch)
        recheck = Recheck(reference, batch, stage.job.threat.bind(batch))
        super().__init__(stage, batch, share, recheck)
        self.points, self.proved = batch.x.clone(), torch.zeros_like(self.breaking)
        self.goals, self.gaps = stage.goals(batch), np.isnan(stage.rows_of(batch))
        self._publish()

    @property
    def inputs(self) -> Tensor:
        return self.points.clone()

    @property
    def region(self) -> RowRegion:
        region = RowRegion.of(self.recheck.region)
        assert region is not None
        return region

    def _attack(self, stretch: float | None) -> None:
        if not len(rows := (~self.recheck.broken).nonzero()[:, 0]):
            return
        with self._recorded("exact-search", len(rows)):
            if is_maximised(self.batch):
                self._maximise(rows)
                return
            began, search = time.perf_counter(), self._search()
            verdicts = self._settled(rows, self.region[rows], search)
            self.proved[rows[torch.from_numpy(verdicts.closed)]] = self.level
            self._publish()
            self._log(verdicts, time.perf_counter() - began, search.solver_seconds)

    def _shrink(self, rows: Tensor) -> None:
        if not len(rows):
            return
        region, own = self.region[rows], self.job.threat.level
        if self.stage.finds_distances and not is_narrowed(self.batch):
            with self._recorded("exact-distance", len(rows)):
                self._nearest(rows, region)
        size = self.level * self._sizes(rows, region).double()
        size = (size if region.rules.order else size.round()).clamp(1e-12 * self.level, self.level)
        # Within a rounding of a budget that was proved, it lies beyond that.
        beyond = self.proved[rows] * (1 + 1e-12)
        self.breaking[rows] = size.where(size < (1 - NEARER) * beyond, size.maximum(beyond))
        self._leave_the_edge(rows, region)
        late = rows[(self.breaking[rows] <= own) & (self.level >= own)]
        self.worst[late], self.attacked[late] = self.points[late], self.recheck.attacked[late]

    def _leave_the_edge(self, rows: Tensor, region: RowRegion) -> None:
        """Goes a little past each threshold, so that a row survives being written and read."""
        points, rules = self.points[rows].flatten(1), region.rules
        moves = (points - region.x) * ~(rules.whole | rules.category)
        size = points.abs() + moves.abs() + 1e-3 * (region.ends[1] - region.ends[0])
        digit = 10 ** -(PAST * size).log10().floor()
        further = (((points * digit).round() + 2 * moves.sign()) / digit).clamp(*region.ends)
        further = further.where(moves != 0, points)
        kept = region.contains(further) & (
            self._answers(rows, further) == self.recheck.attacked[rows]
        )
        self.points[rows[kept]] = further[kept].view(-1, *self.points.shape[1:])

    def _sizes(self, rows: Tensor, region: RowRegion) -> Tensor:
        return region.size(self.points[rows].flatten(1) - region.x)

    def _nearest(self, rows: Tensor, region: RowRegion) -> None:
        """Asks in turn halfway between a safe radius and the best so far, and just below that."""
        safe, search, halves = torch.zeros(len(rows)).to(region.x), self._search(), True
        while len(rows):
            best = self._sizes(rows, region)
            below = best * (1 - NEARER) if region.rules.order else best - 1 / region.count
            radius = ((safe + best) / 2).minimum(below) if halves else below
            verdicts = self._settled(rows, region.resized(radius), search)
            nearer = self._sizes(rows, region) < best
            safe = safe.where(nearer, radius)
            if not halves:
                self.stage.counter(self.job.threat.level)["open-distance"] += int(
                    (~verdicts.closed & ~verdicts.found).sum()
                )
            going = ((nearer | halves) & (best > 0)).nonzero()[:, 0]
            rows, region, safe, halves = rows[going], region[going], safe[going], not halves

    def _settled(self, rows: Tensor, region: RowRegion, search: TreeSearch) -> Verdicts:
        """Takes each sample's goals in turn, until one is met. The model confirms every row."""
        found, solved = np.zeros((2, len(rows)), bool)
        closed, points, at = ~found, region.x.cpu().double().numpy().copy(), rows.cpu().numpy()
        for goal in range(self.goals.count):
            own = np.flatnonzero(~found)
            questions = Questions.of(region, self.gaps[at], *self.goals.at(at, goal)).at(own)
            verdicts = search.settle(questions, lambda n, x, own=own: self._fails(rows[own[n]], x))  # type: ignore[misc]
            points[own], found[own] = verdicts.rows, verdicts.found
            closed[own] &= verdicts.closed
            solved[own] |= verdicts.solved
        self.stage.timeouts[self.level, False] = search.timeouts
        claimed = torch.from_numpy(np.flatnonzero(found))
        found[claimed] = self._enter(rows[claimed], region[claimed], points[claimed.numpy()])
        return Verdicts(points, found, closed, solved)

    def _enter(self, rows: Tensor, region: RowRegion, points: np.ndarray) -> np.ndarray:
        """Keeps the rows that are valid and fool the model, and returns which those are."""
        if not len(rows):
            return np.zeros(0, bool)
        valid = region.contains(inputs := torch.from_numpy(points).to(region.x))
        answers, recheck = self._answers(rows, inputs), self.recheck
        recheck.refused += int((~valid).sum())
        if not (fooled := answers != self.batch.y[rows]).all():
            self.tested.seen.add("proof-refuted")  # Then the trees were misread.
        kept = rows[confirmed := valid & fooled]
        self.points[kept] = inputs[confirmed].view(-1, *self.points.shape[1:])
        recheck.attacked[kept], recheck.broken[kept] = answers[confirmed], True
        return confirmed.cpu().numpy()

    def _answers(self, rows: Tensor, inputs: Tensor) -> Tensor:
        batch = self.batch[rows]
        return predictions(self.recheck.oracle.logits(batch.with_inputs(inputs.view_as(batch.x))))

    def _fails(self, rows: Tensor, points: np.ndarray) -> np.ndarray:
        answers = self._answers(rows, torch.from_numpy(points).to(self.points))
        return (answers != self.batch.y[rows]).cpu().numpy()

    def _maximise(self, rows: Tensor) -> None:
        """Only at the threat's own budget is the top sought to the end."""
        region, at, search = self.region[rows], rows.cpu().numpy(), self._search()
        is_own = self.level == self.job.threat.level
        questions = Questions.of(region, self.gaps[at], *self.goals.at(at, 0))
        verdicts = search.maximise(questions, len(ROUNDS) if is_own else 0)
        self.stage.timeouts[self.level, True] = search.timeouts
        valid = region.contains(inputs := torch.from_numpy(verdicts.rows).to(region.x))
        self.points[rows[valid]] = inputs[valid].view(-1, *self.points.shape[1:])
        self.stage.counter(self.level)["open-maximum"] += int((~verdicts.closed).sum())

    def _search(self) -> TreeSearch:
        stage, is_own = self.stage, self.level == self.job.threat.level
        timeouts = stage.timeouts.get((self.level, is_maximised(self.batch)), 0)
        seconds = stage.seconds * (1 if is_own else ELSEWHERE)
        return TreeSearch(stage.grid, Rules.of(self.region), seconds, self._progress, timeouts)

    def _progress(self, share: float) -> None:
        self._advance(min(max(share, self._reported), 0.99))

    def _publish(self) -> None:
        if not is_narrowed(self.batch):
            assert self.batch.index is not None
            self.stage.proved.update(
                zip(self.batch.index.tolist(), self.proved.tolist(), strict=True)
            )

    def _log(self, verdicts: Verdicts, seconds: float, solver_seconds: float) -> None:
        found, closed, solved = verdicts[1:]
        tried, held, broken = (
            int(each.sum()) for each in (solved, solved & closed, solved & found)
        )
        exact = StageRecord("exact", self.level, tried, held, broken, solver_seconds)
        proved = int(closed.sum()) - exact.proved
        bounds = StageRecord("bounds", self.level, len(found), proved, 0, seconds - solver_seconds)
        self.log.proofs += [bounds, exact]

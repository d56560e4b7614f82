"""Finds each sample's worst case under a task with more to it than right or wrong.

A stage searches under several views of the task: for a failure of any goal, for the highest value
of each aim, and for a failure of each output that gets an attack of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ...batch import Batch, end_to_end, per_sample
from ...task import Task
from ...tasks.views import narrowed, plain
from ...threats.regions import Region
from ...warnings import Caution
from ..baselines import against_trivial_answers
from ..figures import Measured, described, stacked
from ..outcomes import Outcomes, Scoring
from ..results import Evaluation
from ..scores import TaskScore
from .base import EvalContext

if TYPE_CHECKING:
    from .search import AttackStage

# Outputs are attacked side by side, on as many copies of a chunk as have so many elements.
MOST_ELEMENTS = 2**23


class Share(NamedTuple):
    """A search's part in the work on a chunk.

    Attributes:
        searches: How many the chunk gets, which share its progress and its queries.
        outputs: How many outputs can each fail alone.
    """

    chunk: Batch
    searches: int = 1
    outputs: int = 1


class WorstCases:
    """For one chunk, the most harmful outputs at each budget, among all inputs that are entered.

    Attributes:
        outputs: A tensor for the clean inputs, and one for each budget.
        inputs: Those of the worst outputs within the threat's own budget.
        alone: Each output's worst value within that, if each is attacked on its own.
        breaking: The smallest budget at which each sample has failed.
    """

    def __init__(self, context: EvalContext, chunk: Batch, levels: Sequence[float]) -> None:
        self.context, self.own, self.levels = context, context.level, [0, *levels]
        self.chunk, self.batch, self.task = chunk, plain(chunk), plain(chunk).task
        self.oracle = context.tested.for_batch(context.tested.reference, self.batch)
        self.clean = self.oracle.logits(self.batch)
        self.outputs = [self.clean for _ in self.levels]
        self.inputs: Tensor | None = None
        self.alone: Tensor | None = None
        self.breaking = torch.where(self._failed(self.clean).any(1), 0, torch.inf).double()

    @cached_property
    def region(self) -> Region:
        return self.context.job.threat.bind(self.chunk)

    def begin(self, each_output: bool) -> None:
        """Comes before any inputs are entered."""
        self.inputs, self.alone = self.region.x, self.clean if each_output else None

    def enter(self, inputs: Tensor, level: float) -> None:
        """Inputs that lie within this budget."""
        assert self.inputs is not None
        outputs = self.oracle.logits(self.region.as_batch(self.batch, inputs))
        harm, y = self._harm(outputs), self.batch.y
        for at in (at for at, budget in enumerate(self.levels) if at and budget >= level):
            worse = harm > self._harm(self.outputs[at])
            self.outputs[at] = outputs.where(per_sample(worse, outputs), self.outputs[at])
            if self.levels[at] == self.own:
                self.inputs = inputs.where(per_sample(worse, inputs), self.inputs)
        if self.alone is not None and level <= self.own:
            kept = self.task.margins(outputs, y) <= self.task.margins(self.alone, y)
            self.alone = self.alone.where(kept | self.alone.isnan(), outputs)
        self.breaking[self._failed(outputs).any(1) & (self.breaking > level)] = level

    def search(self, stage: "AttackStage") -> Tensor:
        """Returns the smallest breaking budgets that the search for any failure found."""
        y, levels, each = self.batch.y, self.levels[1:], self.task.each_output
        aims = self.task.aims(self.clean, y).nan_to_num(0, 0, 0).T
        share = Share(self.chunk, 1 + len(aims), self.clean.shape[1] if each else 1)
        self.begin(each and stage.affords_each_output)
        first = stage.search(self.chunk, share)
        for level in first.by_level():
            self.enter(first.inputs, level)
        self.enter(first.worst, self.own)
        every = torch.arange(len(y), device=y.device)
        plans = [(every, levels)]
        if self.alone is not None and self.own:
            self._search_each_output(stage, share)
            # Only where outputs fail alone that no one input has made fail is there more to find.
            together = self._failed(self.outputs[self.levels.index(self.own)])
            rows = (self._failed(self.alone) & ~together).any(1).nonzero()[:, 0]
            plans = [(rows, [self.own]), (every, [level for level in levels if level != self.own])]
        for (column, clean), (rows, budgets) in product(enumerate(aims), plans):
            if len(rows) and budgets:
                search = stage.search(narrowed(self.chunk[rows], column, clean[rows], True), share)
                for level in search.by_level(budgets):
                    found = end_to_end([self.region.x[:0], search.inputs])
                    self.enter(self.region.x.index_put((rows,), found), level)
        return first.breaking

    def _search_each_output(self, stage: "AttackStage", share: Share) -> None:
        # An output that is wrong already is pushed further, so that it has a worst value too.
        bars = self.task.margins(self.clean, self.batch.y).nan_to_num(0, 0, 0).clamp_min(0) * 1.001
        n, together = len(bars), max(1, MOST_ELEMENTS // self.chunk.x.numel())
        for columns in torch.arange(bars.shape[1], device=bars.device).split(together):
            copies = self.chunk[torch.arange(n, device=bars.device).repeat(len(columns))]
            view = narrowed(copies, columns.repeat_interleave(n), bars.T[columns].flatten(), False)
            search = stage.search(view, share)
            for level in search.by_level([self.own]):
                for inputs in search.inputs.split(n):
                    self.enter(inputs, level)

    def outcomes(self, breaking: Tensor) -> Outcomes:
        """In the task's terms. `breaking` has the budgets at which samples failed elsewhere."""
        task, y, labelled = self.task, self.batch.y, self.context.job.labelled
        worst = self.outputs[-1 - self.levels[::-1].index(self.own)]
        answers = y, task.predict(self.clean), task.predict(worst)
        trivial = task.trivial_answers(self.batch) if labelled else {}
        baseline = task.baseline(self.batch) if labelled else None
        return replace(
            Outcomes.of(*answers, self.breaking.minimum(breaking), self.own),
            adversarial=self.inputs,
            measures=torch.stack([stacked(task, outputs, y) for outputs in self.outputs], 1),
            harm=torch.stack([self._harm(outputs) for outputs in self.outputs], 1),
            names=list(task.measures(self.clean, y)),
            levels=self.levels,
            worst_outputs=self.alone,
            output_margins=None if self.alone is None else task.margins(self.alone, y),
            baseline_measures=None if baseline is None else stacked(task, baseline, y),
            baseline_held=None if baseline is None else ~self._failed(baseline).any(1),
            trivial={title: stacked(task, outputs, y) for title, outputs in trivial.items()},
        )

    def _failed(self, outputs: Tensor) -> Tensor:
        return ~(self.task.margins(outputs, self.batch.y) <= 0)

    def _harm(self, outputs: Tensor) -> Tensor:
        return self.task.harm(outputs, self.batch.y).double().nan_to_num(torch.inf)


def with_figures(result: Evaluation, scoring: Scoring) -> Evaluation:
    """With the task, the scores that stand beside the model's, and the warnings that follow."""
    task, found = scoring.task, scoring.outcomes
    assert found.measured is not None and isinstance(result.clean, TaskScore)
    result = replace(result, task=described(task, result.clean))
    if found.baseline_held is not None:
        baseline = scoring.share(found.baseline_held, found.baseline_measures)
        result = replace(result, baseline=baseline)
    if found.worst_outputs is not None and found.output_margins is not None:
        measures = stacked(task, found.worst_outputs, found.labels)
        alone = scoring.share((found.output_margins <= 0).all(1), measures)
        result = replace(result, separately=alone)
    return replace(result, warnings=result.warnings + _cautions(result, task, found.measured))


def _cautions(result: Evaluation, task: Task, measured: Measured) -> list[Caution]:
    assert result.task is not None
    answers, targets, name = result.predicted, result.labels, result.task["figures"][0]
    varied = bool((targets != targets[0]).any())
    if (answers == answers[0]).all() and varied:
        message = "The model gives one answer for every sample, which no attack needs to change."
        return [Caution("constant-model", message, doubt=True)]
    ours, attacked = getattr(result.clean, name), getattr(result.robust, name)
    found = []
    if result.task["settings"].get("direction", "both") != "both" and attacked < ours:
        message = (
            f"The model errs the other way, so an attack in one direction lowers its {name} from "
            f"{ours:.4g} to {attacked:.4g}. For its worst error, attack in both."
        )
        found.append(Caution("one-direction", message, doubt=True))
    # One target for all samples is its own mean, which no model could beat.
    if not varied or not result.labelled:
        return found
    trivial = {t: stacked(task, o, targets) for t, o in task.constant_answers(targets).items()}
    return found + against_trivial_answers(task, measured, {**result._outcomes.trivial, **trivial})

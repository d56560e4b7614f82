"""What counts as a failure: any wrong class, the attacker's target, or a task's margin.

A view asks a stage for searches of its own choice, and gives their outcomes in the user's terms.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...batch import Batch, end_to_end
from ...models.calling import check_labels
from ...task import is_classification
from ...tasks.views import plain
from ..job import EvalJob
from ..outcomes import Outcomes, Scoring
from ..recheck import predictions
from ..results import Evaluation, Score
from .base import EvalContext
from .worst_cases import Share, WorstCases, with_figures

if TYPE_CHECKING:
    from .search import AttackStage


def view_of(context: EvalContext) -> "AnyWrongClass":
    return kind_of_view(context.job)(context)


def kind_of_view(job: EvalJob) -> type["AnyWrongClass"]:
    if not is_classification(job.task):
        return TaskMargins
    return AnyWrongClass if job.target is None else TargetClass


@dataclass(frozen=True)
class AnyWrongClass:
    context: EvalContext

    def search(self, stage: "AttackStage", chunk: Batch) -> Outcomes:
        return stage.search(chunk, Share(chunk)).run()

    def rechecked(self, batch: Batch, found: Outcomes) -> Outcomes:
        """The outcomes of inputs that were found without a search, and passed the recheck."""
        return found

    def on_inputs(self, chunk: Batch, levels: Sequence[int], versions: Iterable[Batch]) -> Outcomes:
        """Those of a version of the chunk for each level. A sample breaks where it first fails."""
        reference = self.context.tested.reference
        answers = [predictions(reference.logits(batch)) for batch in chain([chunk], versions)]
        return _by_severity(chunk, torch.stack(answers, 1), [0, *levels])

    @staticmethod
    def conclude(result: Evaluation, scoring: Scoring) -> Evaluation:
        return result


class TargetClass(AnyWrongClass):
    """A sample survives if it is right when clean, and of the target class or never taken for it.

    Samples that are wrong when clean are attacked too, so that `attacked` shows all that can reach
    the target.
    """

    def search(self, stage: "AttackStage", chunk: Batch) -> Outcomes:
        tested, region = self.context.tested, self.context.job.threat.bind(chunk)
        assert tested.target is not None
        tested.target.check(chunk, tested.classes)
        check_labels(chunk.y, tested.classes)
        reference = replace(tested.for_batch(tested.reference, chunk), target=None)
        predicted, target = predictions(reference.logits(chunk)), tested.target.at(chunk)
        breaking = torch.where(predicted != chunk.y, 0, torch.inf).double()
        worst, attacked = region.x.clone(), predicted.clone()
        rows = (target != chunk.y).nonzero()[:, 0]
        stage.counter(self.context.level)["nothing-to-target"] += len(chunk) - len(rows)
        if len(rows):
            search = stage.search(replace(chunk[rows], y=torch.zeros_like(rows)), Share(chunk))
            found = search.run()
            breaking[rows] = breaking[rows].minimum(found.breaking_eps)
            # Some of the samples may have fewer sites to edit than all of them.
            worst[rows] = end_to_end([worst[:0], search.worst])
            answers = predictions(reference.logits(region.as_batch(chunk, worst)))
            attacked[rows] = torch.where(found.attacked == 1, target[rows], answers[rows])
        found = Outcomes.of(chunk.y, predicted, attacked, breaking, self.context.level)
        return replace(found, adversarial=worst, target=target)

    @staticmethod
    def conclude(result: Evaluation, scoring: Scoring) -> Evaluation:
        found = scoring.outcomes
        assert found.target is not None
        if not (others := found.labels != found.target).any():
            return result
        reached = (found.attacked == found.target)[others]
        return replace(result, success=Score.of(reached, found.labels[others], scoring.classes))


class TaskMargins(AnyWrongClass):
    """Each sample also gets its most harmful input, on which the task's figures are measured."""

    def search(self, stage: "AttackStage", chunk: Batch) -> Outcomes:
        cases = WorstCases(self.context, chunk, self.context.levels)
        return cases.outcomes(cases.search(stage))

    def rechecked(self, batch: Batch, found: Outcomes) -> Outcomes:
        assert found.adversarial is not None
        cases = WorstCases(self.context, batch, self.context.levels)
        cases.begin(self.context.job.task.each_output)
        cases.enter(found.adversarial, self.context.level)
        return replace(cases.outcomes(found.breaking_eps), index=found.index)

    def on_inputs(self, chunk: Batch, levels: Sequence[int], versions: Iterable[Batch]) -> Outcomes:
        cases, reference = WorstCases(self.context, chunk, levels), self.context.tested.reference
        cases.outputs[1:] = [reference.logits(plain(batch)) for batch in versions]
        answers = [predictions(chunk.task.read(outputs, chunk)) for outputs in cases.outputs]
        found = _by_severity(chunk, torch.stack(answers, 1), cases.levels)
        return replace(cases.outcomes(found.breaking_eps), by_severity=found.by_severity)

    @staticmethod
    def conclude(result: Evaluation, scoring: Scoring) -> Evaluation:
        return with_figures(result, scoring)


def _by_severity(chunk: Batch, answers: Tensor, levels: Sequence[float]) -> Outcomes:
    right = answers == chunk.y[:, None]
    first_wrong = right.int().argmin(1)
    breaking = first_wrong.new_tensor(levels)[first_wrong].double()
    breaking = breaking.masked_fill(right.all(1), torch.inf)
    attacked = answers.gather(1, first_wrong[:, None])[:, 0]
    found = Outcomes.of(chunk.y, answers[:, 0], attacked, breaking, levels[-1])
    return replace(found, by_severity=right[:, 1:])

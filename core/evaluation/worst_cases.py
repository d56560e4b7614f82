"""Finds each sample's worst case under a task with more to it than right or wrong.

The usual runner searches under several views of the task: for a failure of any goal, for the
highest value of each aim, and for a failure of each output that gets an attack of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from ..batch import Batch, end_to_end, per_sample
from ..task import Task, is_classification
from ..tasks.views import narrowed, plain
from ..threats.regions import Region
from ..warnings import Caution
from .baselines import against_trivial_answers
from .box_runner import BoxRunner
from .figures import Measured, described, stacked
from .job import EvalJob
from .probing.model_under_test import ModelUnderTest
from .results import Evaluation, Point
from .runner import Outcomes, Runner
from .scores import Score

# Outputs are attacked side by side, on as many copies of a chunk as have so many elements.
MOST_ELEMENTS = 2**23
# Queries follow whichever output is nearest to failing, so each other takes several tries to find.
RESTARTS = 10
# Begins the name of each column that holds the measures of a trivial answer. Its title follows.
TRIVIAL = "trivial: "


class WorstCases:
    """For one chunk, the most harmful outputs at each budget, among all inputs that are entered.

    Attributes:
        outputs: A tensor for the clean inputs, and one for each budget.
        inputs: Those of the worst outputs within the threat's own budget.
        alone: Each output's worst value within that, if each is attacked on its own.
        breaking: The smallest budget at which each sample has failed.
    """

    def __init__(
        self,
        tested: ModelUnderTest,
        chunk: Batch,
        levels: Sequence[float],
        own: float,
        region: Region | None = None,
    ) -> None:
        """Inputs can be entered only with their `region`."""
        self.chunk, self.batch, self.levels, self.own = chunk, plain(chunk), [0, *levels], own
        self.task, self.oracle = self.batch.task, tested.for_batch(tested.reference, self.batch)
        self.clean, self.region = self.oracle.logits(self.batch), region
        self.inputs = chunk.x if region is None else region.x
        self.outputs = [self.clean for _ in self.levels]
        self.alone: Tensor | None = None
        self.breaking = torch.where(self._failed(self.clean).any(1), 0, torch.inf).double()

    def enter(self, inputs: Tensor, level: float) -> None:
        """Inputs that lie within this budget."""
        assert self.region is not None
        self.note(self.oracle.logits(self.region.as_batch(self.batch, inputs)), level, inputs)

    def note(self, outputs: Tensor, level: float, inputs: Tensor | None = None) -> None:
        harm, y = self._harm(outputs), self.batch.y
        for at in (at for at, budget in enumerate(self.levels) if at and budget >= level):
            worse = harm > self._harm(self.outputs[at])
            self.outputs[at] = outputs.where(per_sample(worse, outputs), self.outputs[at])
            if self.levels[at] == self.own and inputs is not None:
                self.inputs = inputs.where(per_sample(worse, inputs), self.inputs)
        if self.alone is not None and level <= self.own:
            kept = self.task.margins(outputs, y) <= self.task.margins(self.alone, y)
            self.alone = self.alone.where(kept | self.alone.isnan(), outputs)
        self.breaking[self._failed(outputs).any(1) & (self.breaking > level)] = level

    def search(self, runner: Runner) -> Iterator[Outcomes]:
        """Yields as `Runner.run` does, with outcomes in the view's classes."""
        assert self.region is not None
        y = self.batch.y
        aims = self.task.aims(self.clean, y).nan_to_num(0, 0, 0).T
        runner.searches = 1 + len(aims)
        if isinstance(runner, BoxRunner):  # Its queries wouldn't go round for each output alone.
            outputs = self.clean.shape[1] if self.task.each_output else 1
            runner.tested.searches = runner.searches * (outputs * RESTARTS if outputs > 1 else 1)
        elif self.task.each_output:
            self.alone, runner.outputs = self.clean, self.clean.shape[1]
        for outcomes in runner.run(self.chunk):
            self.enter(runner.inputs, runner.level)
            yield outcomes
        self.enter(outcomes.adversarial, self.own)
        every = rows = torch.arange(len(y), device=y.device)
        if self.alone is not None and self.own:
            self._search_each_output(runner)
            # Only where outputs fail alone that no one input has made fail is there more to find.
            together = self._failed(self.outputs[self.levels.index(self.own)])
            rows = (self._failed(self.alone) & ~together).any(1).nonzero()[:, 0]
        others = [level for level in runner.levels if level != self.own]
        plans = [(every, runner.levels)] if rows is every else [(rows, [self.own]), (every, others)]
        for (column, clean), (some, levels) in product(enumerate(aims), plans):
            if not len(some):
                yield outcomes
            elif levels:
                for _ in runner.run(narrowed(self.chunk[some], column, clean[some], True), levels):
                    found = end_to_end([self.inputs[:0], runner.inputs])
                    self.enter(self.region.x.index_put((some,), found), runner.level)
                    yield outcomes
        self.outcomes = self.settled(outcomes)

    def _search_each_output(self, runner: Runner) -> None:
        # An output that is wrong already is pushed further, so that it has a worst value too.
        bars = self.task.margins(self.clean, self.batch.y).nan_to_num(0, 0, 0).clamp_min(0) * 1.001
        n, together = len(bars), max(1, MOST_ELEMENTS // self.chunk.x.numel())
        for columns in torch.arange(bars.shape[1], device=bars.device).split(together):
            copies = self.chunk[torch.arange(n, device=bars.device).repeat(len(columns))]
            view = narrowed(copies, columns.repeat_interleave(n), bars.T[columns].flatten(), False)
            for _ in runner.run(view, [self.own]):
                for inputs in runner.inputs.split(n):
                    self.enter(inputs, self.own)

    def settled(self, outcomes: Outcomes) -> Outcomes:
        """The verdicts of all searches together, with the most harmful inputs."""
        self.breaking = self.breaking.minimum(outcomes.breaking_eps)
        attacked = (self.breaking <= self.own).long()
        return outcomes._replace(
            attacked=attacked, breaking_eps=self.breaking, adversarial=self.inputs
        )

    def columns(self, labelled: bool) -> dict[str, Tensor]:
        """What `with_figures` needs of each sample."""
        task, y = self.task, self.batch.y
        found = {
            "targets": y,
            "answers": task.predict(self.clean),
            "attacked_answers": task.predict(self.outputs[-1 - self.levels[::-1].index(self.own)]),
            "measures": torch.stack([stacked(task, outputs, y) for outputs in self.outputs], 1),
            "harm": torch.stack([self._harm(outputs) for outputs in self.outputs], 1),
        }
        trivial = task.baseline(self.batch) if labelled else None
        for name, outputs in {"baseline": trivial, "alone": self.alone}.items():
            found |= {} if outputs is None else self.scored(name, outputs)
        for title, outputs in task.trivial_answers(self.batch).items() if labelled else ():
            found[TRIVIAL + title] = stacked(task, outputs, y)
        return found

    def scored(self, name: str, outputs: Tensor) -> dict[str, Tensor]:
        measures = stacked(self.task, outputs, self.batch.y)
        held = ~self._failed(outputs).any(1)
        return {name: outputs, f"{name}_measures": measures, f"{name}_held": held}

    def _failed(self, outputs: Tensor) -> Tensor:
        return ~(self.task.margins(outputs, self.batch.y) <= 0)

    def _harm(self, outputs: Tensor) -> Tensor:
        return self.task.harm(outputs, self.batch.y).double().nan_to_num(torch.inf)


def measure_names(tested: ModelUnderTest, chunk: Batch) -> list[str]:
    """Those of the chunk's task; none for classification."""
    if is_classification(chunk.task):
        return []
    one = plain(chunk[:1])
    return list(one.task.measures(tested.reference.logits(one), one.y))


def with_figures(
    result: Evaluation,
    job: EvalJob,
    names: Sequence[str],
    columns: dict[str, Tensor],
    at: Callable[[Measured, float], Tensor] = Measured.at,
) -> Evaluation:
    """A result that was counted in a view's classes, in the terms of its own task.

    Args:
        at: Gives each sample's measures at one point of the curve.
    """
    task, levels = job.task, [0, *(point.eps for point in result.curve)]
    measured = Measured(names, levels, columns["measures"], columns["harm"])

    def further(name: str, share: Score | None = None) -> Score | None:
        if name not in columns:
            return share
        share = share or Score.of(columns[f"{name}_held"], result.labels, 1)
        return measured.score(task, share, columns[f"{name}_measures"])

    clean = measured.score(task, result.clean, measured.values[:, 0])
    curve = [
        Point(p.eps, measured.score(task, p.robust, at(measured, p.eps))) for p in result.curve
    ]
    level = levels[-1] if result.kind == "corruption" else job.threat.level
    result = replace(
        result,
        clean=clean,
        robust=measured.score(task, result.robust, measured.at(level)),
        curve=curve,
        verified=further("bounded", result.verified),
        baseline=further("baseline"),
        separately=further("alone"),
        labels=columns["targets"],
        predicted=columns["answers"],
        attacked=columns["attacked_answers"],
        worst_outputs=columns.get("alone"),
        proved_outputs=columns.get("bounded"),
        task=described(task, clean),
        _measured=measured,
    )
    trivial = {k.removeprefix(TRIVIAL): v for k, v in columns.items() if k.startswith(TRIVIAL)}
    for title, outputs in task.constant_answers(result.labels).items() if job.labelled else ():
        trivial[title] = stacked(task, outputs, result.labels)
    return replace(result, warnings=result.warnings + _cautions(result, task, trivial))


def _cautions(result: Evaluation, task: Task, trivial: dict[str, Tensor]) -> list[Caution]:
    assert result.task is not None and result._measured is not None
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
    return found + (against_trivial_answers(task, result._measured, trivial) if varied else [])

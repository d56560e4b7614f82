"""A task's figures, such as the RMSE, from what was measured on each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..task import Task
from .scores import Score, TaskScore

RESAMPLES = 500


def stacked(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    """The task's measures, shaped (N, measures, named outputs)."""
    measures = task.measures(outputs, y).values()
    return torch.stack([values.double().reshape(len(y), -1) for values in measures], 1)


@dataclass(frozen=True)
class Measured:
    """Each sample's measures on its worst input at several budgets, of which the first is 0.

    Attributes:
        names: Those of the measures.
        values: Shaped (N, budgets, measures, named outputs).
        harm: Shaped (N, budgets), and −∞ where a sample wasn't attacked.
    """

    names: Sequence[str]
    levels: Sequence[float]
    values: Tensor
    harm: Tensor

    def worst_within(self, level: float) -> Tensor:
        """Which budget each sample's worst input has, among those up to `level`."""
        return self.harm.masked_fill(torch.tensor([*self.levels]) > level, -torch.inf).argmax(1)

    def at(self, level: float) -> Tensor:
        return self.values[torch.arange(len(self.values)), self.worst_within(level)]

    def harm_within(self, level: float) -> Tensor:
        return self.harm.gather(1, self.worst_within(level)[:, None])[:, 0]

    def score(self, task: Task, share: Score, values: Tensor) -> TaskScore:
        """`share` counts the samples that hold. Intervals come from resampling the samples."""
        means, spreads = values.mean(0), self._resampled(task, values)
        ends = values.new_tensor([0.025, 0.975])
        return TaskScore(
            **{name: getattr(share, name) for name in Score.__dataclass_fields__},
            figures={name: float(v) for name, v in self._figures(task, means).items()},
            intervals={name: tuple(v.quantile(ends).tolist()) for name, v in spreads.items()},
            by_output={k: v.tolist() for k, v in self._figures(task, means.T[..., None]).items()},
        )

    def headline(self, task: Task, values: Tensor) -> tuple[str, float, Tensor]:
        """The first figure's name, its value, and its value on each resample of the samples."""
        name, value = next(iter(self._figures(task, values.mean(0)).items()))
        return name, float(value), self._resampled(task, values)[name]

    def _resampled(self, task: Task, values: Tensor) -> dict[str, Tensor]:
        """Every call draws the same resamples, so two answers can be compared in pairs."""
        generator, n = torch.Generator().manual_seed(0), len(values)
        draws = (torch.randint(n, (n,), generator=generator) for _ in range(RESAMPLES))
        flat = values.flatten(1)
        means = torch.stack([rows.bincount(minlength=n).double() @ flat / n for rows in draws])
        return self._figures(task, means.view(-1, *values.shape[1:]))

    def _figures(self, task: Task, means: Tensor) -> dict[str, Tensor]:
        found = task.figures(dict(zip(self.names, means.unbind(-2), strict=True)))
        return {name: value.nan_to_num(1e18, 1e18, -1e18) for name, value in found.items()}


def described(task: Task, clean: TaskScore) -> dict[str, Any]:
    """What a report has to know of a task. `settings` tell whose results may merge."""
    return {
        "name": task.name,
        "settings": task.describe(),
        "targets": task.target_kind,
        "figures": list(clean.figures),
        "higher_is_better": sorted(task.higher_is_better),
        "baseline": task.baseline_title,
    }


def headline_name(task: Mapping[str, Any] | None) -> str:
    """That of the figure by which a described task is judged."""
    return "accuracy" if task is None else task["figures"][0]


def standing(task: Mapping[str, Any] | None, score: Score | float) -> float:
    """A score's headline figure, or such a value, signed so that higher is better."""
    name = headline_name(task)
    value = getattr(score, name) if isinstance(score, Score) else score
    return float(value if task is None or name in task["higher_is_better"] else -value)

"""An accuracy with its interval and, under other tasks, their figures beside it."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import scipy
from torch import Tensor

Z_95 = 1.959963984540054


def wilson(correct: int, n: int) -> tuple[float, float]:
    """The 95% Wilson score interval for a proportion."""
    centre = (correct + Z_95**2 / 2) / (n + Z_95**2)
    reach = Z_95 * math.sqrt(correct * (n - correct) / n + Z_95**2 / 4) / (n + Z_95**2)
    return 0.0 if correct == 0 else centre - reach, 1.0 if correct == n else centre + reach


@dataclass(frozen=True)
class Score:
    """An accuracy, with what is needed to weigh it.

    Attributes:
        interval: The 95% Wilson interval of `accuracy`.
        balanced: The mean of the accuracies of the classes that have samples.
        worst_class: The lowest of those accuracies.
        per_class: (correct, n) for each class number.
    """

    accuracy: float
    correct: int
    n: int
    interval: tuple[float, float]
    balanced: float
    worst_class: float
    per_class: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, right: Tensor, labels: Tensor, classes: int) -> Self:
        counts = (rows.bincount(minlength=classes).tolist() for rows in (labels[right], labels))
        per_class = tuple(zip(*counts, strict=True))
        shares = [hits / n for hits, n in per_class if n]
        correct, n = int(right.sum()), len(right)
        balanced = sum(shares) / len(shares)
        return cls(correct / n, correct, n, wilson(correct, n), balanced, min(shares), per_class)

    def __getattr__(self, name: str) -> float:
        """A figure of the task, such as `rmse`."""
        if name not in (figures := vars(self).get("figures", {})):
            known = ", ".join(["accuracy", *figures])
            raise AttributeError(f"This score has no {name}; its figures are {known}.")
        return float(figures[name])

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.1%} [{low:.1%}, {high:.1%}] of {self.n:,}"


@dataclass(frozen=True)
class TaskScore(Score):
    """`accuracy` is the share of samples that hold. Each figure is an attribute, as in `.rmse`.

    Attributes:
        intervals: Each figure's 95% bootstrap interval.
        by_output: Each figure for each of the named outputs alone.
    """

    figures: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    by_output: dict[str, list[float]]

    def __str__(self) -> str:
        name, value = next(iter(self.figures.items()))
        low, high = self.intervals[name]
        return f"{name} {value:.4g} [{low:.4g}, {high:.4g}], holding {super().__str__()}"


@dataclass(frozen=True)
class Point:
    """Robust accuracy at one budget."""

    eps: float
    robust: Score


@dataclass(frozen=True)
class Median:
    """The budget at which half of `n` right answers break. None stands for beyond the search.

    Attributes:
        interval: The 95% interval, from the order of the samples alone.
    """

    median: float | None
    interval: tuple[float, float | None]
    n: int

    @classmethod
    def of(cls, distances: Tensor) -> Self:
        ordered, n = [0.0, *distances.sort().values.tolist(), math.inf], len(distances)
        # The k-th smallest lies above the median if fewer than k of n fair coins show heads.
        rank = int((scipy.special.bdtr(range(n), n, 0.5) <= 0.025).sum())
        middle, high = (
            ordered[k] if ordered[k] < math.inf else None for k in ((n + 1) // 2, n + 1 - rank)
        )
        return cls(middle, (min(ordered[rank], max(x for x in ordered if x < math.inf)), high), n)


def as_json(record: Any) -> dict[str, Any]:
    """A dataclass as `results.json` holds it, with each score's figures among its fields."""
    return asdict(record, dict_factory=lambda pairs: dict(pairs).get("figures", {}) | dict(pairs))

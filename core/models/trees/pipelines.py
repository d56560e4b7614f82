"""Follows each column of a table through the scalers and encoders of scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .ensemble import NotTrees

# Each keeps its columns apart, and the order of each one's values.
SCALERS = (
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"),
    *("QuantileTransformer", "PowerTransformer", "Binarizer"),
)
MONOTONE = (None, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.asarray, np.arcsinh)


def steps_of(estimator: Any) -> tuple[list[Any], Any]:
    """What transforms its input, and the estimator that answers, inside pipelines and searches."""
    if hasattr(estimator, "named_steps"):
        *earlier, last = (step for _, step in estimator.steps)
        # A sampler of imbalanced-learn acts only in training.
        earlier = [step for step in earlier if hasattr(step, "transform")]
        inner, last = steps_of(last)
        return earlier + inner, last
    best = getattr(estimator, "best_estimator_", None)
    return ([], estimator) if best is None else steps_of(best)


@dataclass
class Tracer:
    """A feature is known by the table's column that it comes from, or by -1 if that is unknown.

    Attributes:
        categories: By column, those that an encoder knows.
        obstacle: Why some feature isn't a monotone function of one column, or a category's.
    """

    categories: dict[int, list[Any]] = field(default_factory=dict)
    obstacle: NotTrees | None = None
    _fillers: list[Any] = field(default_factory=list)

    def through(self, step: Any, columns: list[int]) -> list[int]:
        """The source of each feature that the step gives."""
        if step is None or isinstance(step, str):
            return [] if step == "drop" else columns
        name = type(step).__name__
        follow = getattr(self, f"_{name}", None)
        if hasattr(step, "named_steps"):
            return self.along([inner for _, inner in step.steps], columns)
        if not columns or name in SCALERS:
            return columns
        if hasattr(step, "get_support") and len(kept := step.get_support()) == len(columns):
            return np.array(columns)[kept].tolist()
        if follow and type(step).__module__.startswith("sklearn.") and -1 not in columns:
            return follow(step, columns)
        return self._unknown(step)

    def along(self, steps: Sequence[Any], columns: list[int]) -> list[int]:
        for step in steps:
            columns = self.through(step, columns)
        return columns

    def _unknown(self, step: Any) -> list[int]:
        clause = (
            f"its step {type(step).__name__} isn't known to keep each column apart and in order"
        )
        self.obstacle = self.obstacle or NotTrees(clause)
        return [-1]

    def _ColumnTransformer(self, step: Any, columns: list[int]) -> list[int]:
        import pandas

        named, found = pandas.Series(columns, getattr(step, "feature_names_in_", None)), []
        for _, inner, chosen in step.transformers_:
            ends = [chosen.start, chosen.stop] if isinstance(chosen, slice) else np.ravel(chosen)
            by_name = any(isinstance(end, str) for end in ends)
            chosen = chosen if isinstance(chosen, slice) else np.ravel(chosen).tolist()
            found += self.through(inner, (named.loc if by_name else named.iloc)[chosen].tolist())
        return found

    def _FeatureUnion(self, step: Any, columns: list[int]) -> list[int]:
        return [at for _, inner in step.transformer_list for at in self.through(inner, columns)]

    def _FunctionTransformer(self, step: Any, columns: list[int]) -> list[int]:
        return columns if step.func in MONOTONE else self._unknown(step)

    def _KBinsDiscretizer(self, step: Any, columns: list[int]) -> list[int]:
        return columns if step.encode == "ordinal" else self._unknown(step)

    def _SimpleImputer(self, step: Any, columns: list[int]) -> list[int]:
        import pandas

        if not pandas.isna(step.missing_values):
            return self._unknown(step)
        if step.strategy == "constant":
            self._fillers += list(step.statistics_)
        kept = ~pandas.isna(step.statistics_) | step.keep_empty_features
        marked = step.indicator_.features_ if step.add_indicator else []
        return [columns[at] for at in (*np.flatnonzero(kept), *marked)]

    def _OrdinalEncoder(self, step: Any, columns: list[int]) -> list[int]:
        return self._encoded(step, columns, [1] * len(columns))

    def _TargetEncoder(self, step: Any, columns: list[int]) -> list[int]:
        return self._encoded(step, columns, [len(step.encodings_) // len(columns)] * len(columns))

    def _OneHotEncoder(self, step: Any, columns: list[int]) -> list[int]:
        none = [None] * len(columns)
        rare = getattr(step, "infrequent_categories_", none)
        dropped = none if step.drop_idx_ is None else step.drop_idx_
        widths = [
            len(known) - (0 if joined is None else len(joined) - 1) - (first is not None)
            for known, joined, first in zip(step.categories_, rare, dropped, strict=True)
        ]
        return self._encoded(step, columns, widths)

    def _encoded(self, step: Any, columns: list[int], widths: list[int]) -> list[int]:
        import pandas

        for column, known in zip(columns, step.categories_, strict=True):
            real = [value for value in known if not pandas.isna(value)]
            self.categories.setdefault(column, [v for v in real if v not in self._fillers])
        return np.repeat(columns, widths).tolist()

"""A tree ensemble behind steps that keep a table's columns apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .boosters import booster_of
from .ensemble import Array, Ensemble, NotTrees
from .scikit import read_scikit

# The rows on which the trees as they were read must give the library's sums.
COMPARED = 64


@dataclass(frozen=True)
class TreeModel:
    """Rows are arrays of float64, with NaN in their gaps.

    Attributes:
        prepare: From rows to what the ensemble's library is given.
        sources: The column that each feature comes from, unless each is the column itself.
    """

    ensemble: Ensemble
    prepare: Callable[[Array], Any]
    sources: Sequence[int] | None = None

    def features(self, rows: Array) -> Array:
        return self.ensemble.encode(self.prepare(rows))

    def columns_of(self, features: Array) -> Array:
        return features if self.sources is None else np.array(self.sources)[features]

    def fitted(self, rows: Array) -> Self:
        """With its constant, once its sums have been seen to be the library's on these rows."""
        ensemble, given = self.ensemble, self.prepare(rows[:COMPARED])
        if hasattr(given, "toarray") and ensemble.skips_zeros:
            ensemble = replace(ensemble, zero_is_gap=True)
        features = ensemble.encode(given)
        if self.sources is not None and len(self.sources) != features.shape[1]:
            raise NotTrees("its features can't be traced to their columns")
        if ensemble.outputs is not None:
            sums = ensemble.sums(features)
            rests = np.reshape(ensemble.outputs(given), sums.shape) - sums
            if not np.ptp(rests, axis=0).max() <= 2 * rounding_of(ensemble, rests[0]):
                raise NotTrees("its answers aren't the sums of its trees")
            ensemble = replace(ensemble, base=rests.mean(0))
        return replace(self, ensemble=ensemble)


def rounding_of(ensemble: Ensemble, base: Array | float) -> float:
    """The most by which the library's sum for an output can differ from the exact one.

    Each addition errs by up to half a unit in the last place of the sum until then.
    """
    nodes = ensemble.nodes
    sizes = np.maximum.reduceat(np.abs(nodes.value) * (nodes.feature < 0)[:, None], ensemble.roots)
    partial = (sizes.cumsum(0) + np.abs(base) + 1) * (sizes > 0)
    unit = np.finfo(ensemble.sum_dtype).eps
    return float(unit * (partial.sum(0) / 2 + 4 * partial.max(0)).max()) + 1e-12


def ensemble_of(estimator: Any) -> Ensemble | None:
    """None if it isn't made of trees."""
    if (booster := booster_of(estimator)) is None:
        return read_scikit(estimator)
    missing = getattr(estimator, "missing", None)
    if missing is not None and not np.isnan(missing):
        raise NotTrees(f"it takes {missing} for a missing value")
    return booster.read()


def categories_of(ensemble: Ensemble, sources: Sequence[int] | None) -> dict[int, Sequence[Any]]:
    """By column, those that the ensemble itself knows."""
    return {at if sources is None else sources[at]: v for at, v in ensemble.categories.items()}


def transformed(steps: Sequence[Any], table: Any) -> Any:
    for step in steps:
        table = step.transform(table)
    return table

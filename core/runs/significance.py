"""Whether two methods differ by more than their samples and their seeds would explain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.05


class Difference(NamedTuple):
    """A difference in accuracy, and its p-value."""

    size: float
    p_value: float


def paired(differences: Sequence[np.ndarray], same_samples: bool) -> Difference:
    """`differences` has, for each seed, each test sample's outcome less the other method's.

    With one seed this is McNemar's exact test or, of real values, a t-test. With more,
    it is a t-test whose error adds that of
    drawing the samples to that of drawing the seeds, with Welch and Satterthwaite's degrees of
    freedom. Three seeds can agree by luck, so where they far outweigh the samples, a level of 5% is
    nearer 8%. A test that rules that out would miss even a difference of fifty points.
    """
    means = np.array([part.mean() for part in differences])
    size, seeds = float(means.mean()), len(means)
    if not size:
        return Difference(0.0, 1.0)
    if seeds == 1 and differences[0].dtype.kind == "f":
        p_value = stats.ttest_1samp(differences[0], 0).pvalue if len(differences[0]) > 1 else 1
        return Difference(size, float(p_value))
    if seeds == 1:
        wins, changed = int((differences[0] > 0).sum()), int((differences[0] != 0).sum())
        return Difference(size, float(stats.binomtest(wins, changed).pvalue))
    # Where each seed drew its own test split from one data set, the parts overlap, and so all
    # together are trusted no more than one.
    parts = [np.mean(differences, axis=0)] if same_samples else differences
    n = min(map(len, parts))
    by_sample = np.mean([part.var(ddof=1) / len(part) for part in parts]) if n > 1 else 0.0
    by_seed = means.var(ddof=1) / seeds
    # No test on k differing samples can be surer than a sign test in which they all agree.
    least = min(1.0, 2.0 ** (1 - max(int((part != 0).sum()) for part in parts)))
    if not by_sample + by_seed:
        return Difference(size, least)
    freedom = (by_sample + by_seed) ** 2 / (by_sample**2 / max(1, n - 1) + by_seed**2 / (seeds - 1))
    p_value = 2 * stats.t.sf(abs(size) / np.sqrt(by_sample + by_seed), freedom)
    return Difference(size, max(least, float(p_value)))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, corrected for multiple tests (Holm, 1979)."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.array(p_values)[order] * np.arange(len(p_values), 0, -1)
    corrected[order] = np.maximum.accumulate(scaled).clip(max=1)
    return list(map(float, corrected))

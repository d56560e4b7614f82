"""What follows from each sample's distance: the median, and the curve where it falls."""

import math
from dataclasses import replace

from torch import Tensor

from .outcomes import Scoring
from .results import Evaluation
from .scores import Median

# A curve has up to so many even steps, which reach this share of the samples that broke.
STEPS, COVERED = 8, 0.95


def with_distances(result: Evaluation, scoring: Scoring, level: float) -> Evaluation:
    """Another task's figures are known only at the budgets that were attacked."""
    found = scoring.outcomes.breaking_eps[scoring.outcomes.correct]
    if not len(found) or not level:
        return result
    result = replace(result, distance=Median.of(found))
    if scoring.outcomes.measured is not None:
        return result
    levels = {point.eps for point in result.curve} | {*_round_budgets(found, level)}
    return replace(result, curve=scoring.curve(sorted(levels)))


def _round_budgets(distances: Tensor, level: float) -> list[float]:
    """Whole numbers for counts, and steps of 1/255 if the threat's own budget is in those."""
    if not len(known := distances[distances.isfinite()]):
        return []
    top = float(known.sort().values[math.ceil(COVERED * len(known)) - 1])
    in_255 = abs(level * 255 - round(level * 255)) < 1e-6 and float(f"{level:.4g}") != level
    unit = 255 if in_255 and top * 255 >= STEPS / 2 else 1
    least = top * unit / STEPS
    least = max(least, 1) if unit > 1 or known.frac().eq(0).all() else least
    power = 10.0 ** math.floor(math.log10(least))
    step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= least)
    budgets = (float(f"{n * step:.6g}") / unit for n in range(1, math.ceil(top * unit / step) + 1))
    # Beyond the furthest search, a sample without a distance may yet break.
    known_up_to = math.inf if len(known) == len(distances) else max(level, float(known.max()))
    return [eps for eps in budgets if eps <= known_up_to and not math.isclose(eps, level)]

"""Rows so near to the boundary that only the model's own arithmetic can decide them."""

from collections.abc import Callable

import numpy as np

from .reach import Reach
from .segments import Array

# A sum in float64 that lies this near to the boundary is on it.
TIE = 1e-8


class Referee:
    """Asks the model about rows of one question, and knows what a row must reach to be worth that.

    Attributes:
        bar: No row with a lower value fools the model.
        step: What any two values differ by a multiple of, as in a forest's votes; or else 0.
    """

    def __init__(self, reach: Reach, judge: Callable[[Array], bool]) -> None:
        self.judge, self.slack = judge, float(reach.questions.slack[0])
        gaps = reach.value - reach.value[reach.tree_starts][reach.tree]
        is_whole = np.abs(gaps - gaps.round()).max() < 1e-12 and self.slack < 0.1
        self.step = float(np.gcd.reduce(gaps.round().astype(int))) if is_whole else 0.0
        self.bar = -self.slack - 1e-9
        if self.step:
            self.bar += (reach.bound()[0] - self.bar) % self.step - 1e-6

    def fools(self, row: Array, value: float) -> bool:
        """All ties get one answer, so one that the model withstands settles the others."""
        if value < self.bar:
            return False
        if self.judge(row):
            return True
        if value <= self.slack and (self.step or self.slack < TIE):
            self.bar = value + (self.step - 1e-6 if self.step else 10 * TIE)
        return False

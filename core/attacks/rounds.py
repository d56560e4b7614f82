"""Decides which samples get further rounds of the minimum-norm search, and when it ends."""

import math

import torch
from torch import Tensor

from .minimum_norm import (
    FROM_AFAR,
    LINEAR,
    REACH,
    Nearest,
    RunSettings,
    copies_of,
    region_of,
)
from .problem import Convergence, Problem
from .sweep import STILL_BREAKING
from .targets import candidates

# At an effort of 1: the passes allowed for each sample. Fewer samples may spend as much as 24.
PASSES, FEWEST_PAID = 1300, 24
# Each round is tried on so many samples first.
PILOT = 24
# A sample may still break if so many times the recent gains, and a little more, would do it.
HOPE, LEAST_HOPE = 1.5, 0.03
# The rounds in a row that must be fruitless before the search ends.
PATIENCE = 4


class Rounds:
    """Gives samples further runs. Each kind is tried once, and then that which has gained most.

    A gain is the fall in the logarithm of a sample's radius.
    """

    def __init__(self, nearest: Nearest, allowed: float, classes: int) -> None:
        self.nearest, self.allowed, self.classes = nearest, allowed, classes
        self.yields, self.number = dict.fromkeys((LINEAR, *FROM_AFAR), math.inf), 0

    def choose(self) -> RunSettings:
        self.number += 1
        return max(self.yields, key=self.yields.__getitem__)

    def affordable(self, run: RunSettings, rows: Tensor) -> Tensor:
        passes = 2 * run.steps * self.nearest.whole.oracle.draws * copies_of(len(rows))
        passes *= 2 if run is LINEAR else 1
        return rows[: max(0, int((self.allowed - self.nearest.spent) // passes))]

    def gains(self, run: RunSettings, rows: Tensor) -> Tensor:
        nearest, before = self.nearest, self.nearest.radius[rows]
        if run is LINEAR:  # It draws nothing, so a second round would find the same.
            nearest.from_linear(rows, candidates(nearest.whole[rows], self.classes))
            self.yields[run] = -1
        else:
            nearest.from_afar(rows, run, self.number)
        gains = (before / nearest.radius[rows]).log().nan_to_num(0, math.log(REACH))
        if run is not LINEAR:
            # The first far run of any kind gains most, so no kind gets credit for over a little.
            self.yields[run] = (float(gains.clamp_max(0.2).mean()) + 1e-4 / self.number) / run.steps
        return gains


def break_from_afar(whole: Problem, classes: int) -> None:
    """Searches until each sample has broken within the budget, or seems out of its reach.

    What a round gains on some samples tells what it may gain on the others.
    """
    assert whole.best is not None
    nearest, samples = Nearest(whole, floor=1), len(whole.best.y)
    allowed = math.ceil(PASSES * whole.effort * max(samples, FEWEST_PAID))
    rounds = Rounds(nearest, allowed, classes)
    rounds.gains(rounds.choose(), torch.arange(len(whole), device=whole.rows.device))
    before, searched = whole.settled(), torch.zeros_like(whole.rows, dtype=torch.bool)
    gains, breaks, idle = list[float](), list[int](), 0

    def attempt(run: RunSettings, rows: Tensor) -> float:
        if not len(rows := rounds.affordable(run, rows)):
            return 0.0
        gain, searched[rows] = float(rounds.gains(run, rows).max()), True
        broken = whole.settled() & ~before & (nearest.radius <= 1 + 1e-6)
        breaks.extend([nearest.spent] * (int(broken.sum()) - len(breaks)))
        return gain

    while idle < PATIENCE * whole.effort:
        run, known = rounds.choose(), len(breaks)
        needed = region_of(whole).next_smaller(nearest.radius).clamp_min(1).log()
        ranked = needed.argsort(stable=True)
        hope = HOPE * max(gains[-PATIENCE:]) if len(gains) >= len(FROM_AFAR) else math.inf
        ranked = ranked[(needed[ranked] <= hope + LEAST_HOPE) & ~whole.settled()[ranked]]
        if not len(ranked):
            break
        gain, rest = attempt(run, ranked[:PILOT]), ranked[PILOT:]
        gains.append(max(gain, attempt(run, rest[needed[rest] <= HOPE * gain + LEAST_HOPE])))
        idle = 0 if len(breaks) > known else idle + 1
    is_spent = nearest.spent > 0.9 * allowed
    late = sum(spent > 0.75 * allowed for spent in breaks) if is_spent else 0
    counts = int(searched.sum()), len(breaks), nearest.spent, allowed
    fruitless = nearest.spent - max(breaks, default=0)
    whole.report(Convergence(*counts, fruitless, late <= max(1, STILL_BREAKING * samples)))

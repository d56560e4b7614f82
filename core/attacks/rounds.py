"""Decides which samples get further rounds of the minimum-norm search, and when it ends."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .minimum_norm import BRIEF, MOST_RIVALS, REACH, Nearest, Round, region_of
from .objectives import rivals
from .problem import Convergence, Problem
from .sweep import FEWEST_PAID, PASSES, STILL_BREAKING
from .targets import MOST_CLASSES

# Each round is tried on so many samples first.
PILOT = 24
# A sample may still break if so many times the recent gains, and a little more, would do it.
HOPE, LEAST_HOPE = 1.5, 0.03
# The rounds in a row that must be fruitless before a search ends.
PATIENCE = 3


def break_from_afar(whole: Problem, classes: int) -> None:
    """Searches until each sample has broken within the budget, or seems out of its reach.

    What a round gains on some samples tells what it may gain on the others.
    """
    assert whole.best is not None
    nearest, region, samples = Nearest(whole, floor=1), region_of(whole), len(whole.best.y)
    allowed = math.ceil(PASSES * whole.effort * max(samples, FEWEST_PAID))
    rounds, every = nearest.rounds(classes), torch.arange(len(whole), device=whole.rows.device)
    next(rounds)[0](every)
    before, searched = whole.settled(), torch.zeros_like(every, dtype=torch.bool)
    gains, breaks, idle = list[float](), list[int](), 0

    def attempt(search: Round, rows: Tensor, passes: int) -> float:
        rows = rows[: max(1, (allowed - nearest.spent) // (passes * whole.oracle.draws))]
        gain, searched[rows] = _gains(nearest, search, rows), True
        broken = whole.settled() & ~before & (nearest.radius <= 1 + 1e-6)
        breaks.extend([nearest.spent] * (int(broken.sum()) - len(breaks)))
        return float(gain.max())

    for search, passes in rounds:
        distance = region.next_smaller(nearest.radius).log().masked_fill(whole.settled(), torch.nan)
        ranked, known = distance.argsort(stable=True)[: int((distance >= -1).sum())], len(breaks)
        hope = HOPE * max(gains[-PATIENCE:], default=math.inf) + LEAST_HOPE
        ranked = ranked[distance[ranked] <= hope]
        if not len(ranked) or idle >= PATIENCE * whole.effort or nearest.spent >= allowed:
            break
        gains.append(attempt(search, ranked[:PILOT], passes))
        rest = ranked[PILOT:][distance[ranked[PILOT:]] <= HOPE * gains[-1] + LEAST_HOPE]
        if len(rest) and nearest.spent < allowed:
            gains[-1] = max(gains[-1], attempt(search, rest, passes))
        idle = 0 if len(breaks) > known else idle + 1
    late = sum(spent > 0.75 * allowed for spent in breaks) if nearest.spent >= allowed else 0
    counts = int(searched.sum()), len(breaks), nearest.spent, allowed
    fruitless = nearest.spent - max(breaks, default=0)
    whole.report(Convergence(*counts, fruitless, late <= max(1, STILL_BREAKING * samples)))


def distances(whole: Problem, allowed: float, tolerance: float) -> Nearest:
    """Searches every sample for as long as rounds bring the distances down by over `tolerance`.

    Args:
        allowed: The passes that it may spend, though each sample gets a brief run in any case.
    """
    nearest, idle = Nearest(replace(whole, best=None)), 0
    every = torch.arange(len(whole), device=whole.rows.device)
    nearest.from_linear(every, rivals(whole.clean_logits(), whole.batch.y)[:, :MOST_RIVALS], BRIEF)
    for search, passes in nearest.rounds(MOST_CLASSES):
        # Those that seem to break near the budget matter most, and those that can't come last.
        lowest = region_of(whole).next_smaller(nearest.radius) <= 0
        ranked = nearest.radius.log().abs().masked_fill(lowest, torch.nan).argsort(stable=True)
        affordable = int((allowed - nearest.spent) // (passes * whole.oracle.draws))
        ranked = ranked[: max(0, min(affordable, int((~lowest).sum())))]
        if not len(ranked) or idle >= PATIENCE - 1:
            break
        gains = _gains(nearest, search, ranked[:PILOT])
        idle = 0 if gains.mean() > tolerance else idle + 1
        if not idle and len(ranked) > PILOT:
            search(ranked[PILOT:])
    return nearest


def _gains(nearest: Nearest, search: Round, rows: Tensor) -> Tensor:
    """By how much the round lowers the logarithm of each radius."""
    before = nearest.radius[rows]
    search(rows)
    return (before / nearest.radius[rows]).log().nan_to_num(0, math.log(REACH))

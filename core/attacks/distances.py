"""Finds each sample's distance to a wrong answer, in as many rounds as still bring it down."""

import math
from dataclasses import replace
from itertools import cycle

import torch
from torch import Tensor

from .cascade import CascadeAttack
from .minimum_norm import BRIEF, MOST_RIVALS, Nearest, region_of
from .objectives import rivals
from .problem import BestSoFar, Problem
from .rounds import PILOT, Rounds
from .sweep import FEWEST_PAID, PASSES
from .targets import MOST_CLASSES

# The rounds in a row that must be fruitless before the search ends.
PATIENCE = 2
# A sample that seems so many times safer than the median has often misled the search.
OUTLYING = 2
# The cascade is given this share of each distance, and needs about so many passes for a sample.
CHALLENGE, CHALLENGE_PASSES = 0.98, 50
# What its restarts may spend on each.
SWEEP_PASSES = 150


def distances(whole: Problem, allowed: float, tolerance: float) -> Nearest:
    """Each round is tried on a few samples, and goes on if it gains over `tolerance` on average.

    Args:
        allowed: The passes that it may spend, though each sample gets a brief run in any case.
    """
    nearest, rows = Nearest(replace(whole, best=None)), torch.arange(len(whole)).to(whole.rows)
    nearest.from_linear(rows, rivals(whole.clean_logits(), whole.batch.y)[:, :MOST_RIVALS], BRIEF)
    rounds, idle = Rounds(nearest, allowed, MOST_CLASSES), 0
    kinds = [_runs] if region_of(whole).from_afar else [_runs, _challenge]
    for kind in cycle(kinds):
        idle = 0 if kind(rounds, tolerance) else idle + 1
        if idle == PATIENCE:
            break
    return nearest


def _runs(rounds: Rounds, tolerance: float) -> bool:
    """One round of the minimum-norm search. Returns whether it was worth its passes."""
    run, nearest = rounds.choose(), rounds.nearest
    if not len(ranked := rounds.affordable(run, _by_interest(nearest))):
        return False
    is_pilot = _pilot(ranked, rounds.number)
    is_worthy = bool(rounds.gains(run, ranked[is_pilot]).mean() > tolerance)
    radius = nearest.radius[ranked]
    if len(rest := ranked[~is_pilot & ((radius > OUTLYING * radius.median()) | is_worthy)]):
        rounds.gains(run, rest)
    return is_worthy


def _by_interest(nearest: Nearest) -> Tensor:
    """The samples that could be nearer, from those that seem to break near the budget outwards."""
    ranked = nearest.radius.log().abs().argsort(stable=True)
    return ranked[region_of(nearest.whole).next_smaller(nearest.radius)[ranked] > 0]


def _pilot(ranked: Tensor, turn: int) -> Tensor:
    places = torch.arange(len(ranked), device=ranked.device)
    return (places + turn) % math.ceil(len(ranked) / PILOT) == 0


class _UntilBroken(BestSoFar):
    def settled(self) -> Tensor:
        return self.score > 0


def _challenge(rounds: Rounds, tolerance: float) -> bool:
    """As `_runs`, but the cascade attacks just within each distance."""
    nearest, ranked = rounds.nearest, _by_interest(rounds.nearest)
    left = rounds.allowed - nearest.spent
    ranked = ranked[nearest.radius[ranked].isfinite()][: max(0, int(left // CHALLENGE_PASSES))]
    if not len(ranked):
        return False

    def gain(rows: Tensor) -> float:
        part, before = nearest.whole[rows].fork("challenge", rounds.number), nearest.radius[rows]
        region, best = region_of(part).resized(CHALLENGE * before), _UntilBroken(part.batch)
        problem = Problem.of(part.oracle, part.batch, region, part.noise, best)
        passes = len(rows) * min(SWEEP_PASSES, left / len(ranked) / 2)
        effort = passes / (PASSES * max(len(rows), FEWEST_PAID))
        CascadeAttack().search(replace(problem, effort=effort, thorough=False))
        if len(broken := best.settled().nonzero()[:, 0]):
            nearest.from_known(rows[broken], best.delta[broken])
        return float((before / nearest.radius[rows]).log().mean())

    is_pilot = _pilot(ranked, rounds.number)
    is_worthy = gain(ranked[is_pilot]) > tolerance
    if is_worthy and not is_pilot.all():
        gain(ranked[~is_pilot])
    return is_worthy

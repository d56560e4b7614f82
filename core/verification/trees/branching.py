"""Branch and bound on one question. Each branch starts from its parent's multipliers."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .ascent import ascend, values_at
from .reach import FULL, Reach
from .relaxation import Relaxation
from .segments import Array, argmax_in, starts_of, totals
from .ties import Referee

# A branch takes so many steps, at the rate of a relaxation that has taken `AGE`.
STEPS, AGE = 16, 60
# Branches are bounded side by side until they have so many entries.
ENTRIES, WIDEST = 60_000, 64


class Subproblem(NamedTuple):
    multipliers: Array
    prices: Array
    live: Array


class Branched(NamedTuple):
    """`row` answers the question. Otherwise it is `closed`, or is left to the solver."""

    closed: bool = False
    row: Array | None = None


def branch_and_bound(root: Relaxation, referee: Referee, deadline: float) -> Branched:
    """It gives up at a single cell that no bound closes, as where a relation rules it out."""
    reach, copies = root.reach, dict[int, Relaxation]()
    widest = int(np.clip(ENTRIES // (len(reach.leaf) + 1), 2, WIDEST))
    pending = [Subproblem(root.multipliers, root.prices[:, 0], reach.is_state)]
    while pending:
        if time.monotonic() > deadline:
            return Branched()
        width = 2 ** int(np.log2(min(widest, len(pending))))
        if width not in copies:
            copies[width] = Relaxation.of(reach.repeated(width))
        multipliers, prices, live = zip(*(pending.pop() for _ in range(width)), strict=True)
        found = replace(copies[width], multipliers=np.concatenate(multipliers), steps=AGE)
        found = replace(found, prices=np.stack(prices, 1))
        found = found.within(np.concatenate(live)).descended(STEPS)
        if (found.bound < referee.bar).all():
            continue
        values = values_at(found.reach, states := ascend(found.reach, found.rounded()))
        if referee.fools(row := found.reach.rows(states)[values.argmax()], values.max()):
            return Branched(row=row)
        if (children := _children(found, referee.bar)) is None:
            return Branched()
        pending += children
    return Branched(closed=True)


def _children(found: Relaxation, bar: float) -> list[Subproblem] | None:
    """Each parent is cut at the state that the multipliers disagree on most."""
    reach, width = found.reach, len(found.reach)
    _, below_best, bound = found.scores()
    live = _affordable(reach, below_best >= (bar - bound).clip(max=0)[reach.state_owner] - 1e-9)
    best = found.plain_bound(live)
    ahead, live_ahead = (_from_here(reach, each) for each in (found.shares * live, 1.0 * live))
    is_cut = live & (live_ahead < live_ahead[reach.state_starts][reach.variable])
    links, size = found.links, len(live)
    weight = totals(links.start, found.multipliers, size) + totals(
        links.stop, found.multipliers, size
    )
    merit = np.where(is_cut, (weight + 1e-9) * (ahead * (1 - ahead) + 1e-6).clip(1e-9), -1)
    cuts = argmax_in(merit, starts_of(reach.state_owner), reach.state_owner)
    children, parents = [], np.flatnonzero((np.minimum(found.bound, bound) >= bar) & (best >= bar))
    for parent in parents[found.bound[parents].argsort()]:
        cut, states = cuts[parent], slice(parent * size // width, (parent + 1) * size // width)
        if merit[cut] < 0:
            return None
        own, later = reach.variable[states] == reach.variable[cut], np.arange(size)[states] >= cut
        start = found.multipliers.reshape(width, -1)[parent], found.prices[:, parent]
        sides = (later, ~later) if ahead[cut] > 0.5 else (~later, later)
        children += [Subproblem(*start, live[states] & ~(own & ~side)) for side in sides[::-1]]
    return children


def _affordable(reach: Reach, live: Array) -> Array:
    """Less the states that the other variables' cheapest ones leave no budget for."""
    kept = live.copy()
    for spent, most in ((reach.cost, FULL), (reach.swap, reach.questions.swaps)):
        least = np.minimum.reduceat(np.where(live, spent, np.inf), reach.state_starts)
        left = (most - totals(reach.owner, least, len(reach))).clip(0)
        kept &= spent - least[reach.variable] <= left[reach.state_owner] + 1e-12
    return kept


def _from_here(reach: Reach, values: Array) -> Array:
    """For each state, the sum over it and the later states of its variable."""
    sums = values.cumsum()
    return sums[~reach.is_state][reach.variable] - sums + values

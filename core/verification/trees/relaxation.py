"""Bounds each question by the Lagrangian dual of its linear program, for all of them at once.

Multipliers on the links move value from the leaves to the states. Whatever they are, the best leaf
of each tree and the best state of each variable then add up to an upper bound. They descend a
smoothed form of that bound, with momentum.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .links import Links, links_of
from .reach import FULL, Reach
from .segments import Array, argmax_in, covered, renumbered, starts_of, totals

# The step and the temperatures are shares of the spread of a tree's leaves, and fall in each step.
STEP, MOMENTUM, DECAY = 0.15, 0.7, 0.98
LEAF_TEMPERATURE, STATE_TEMPERATURE = 0.1, 0.7
# The step of a budget's multiplier, as a share of all that the question's trees can spread.
BUDGET_STEP = 0.01


@dataclass(frozen=True)
class Relaxation:
    """The multipliers so far.

    Attributes:
        multipliers, velocity: Of the links.
        prices: Shaped (2, questions): those of the budget, and of the number of categories.
        bound: Each question's lowest so far.
        barred: For each leaf and for each state, 0 if it can be taken, and else −∞.
        shares: Each state's share in the smoothed bound, on average over the last steps.
    """

    reach: Reach
    links: Links
    multipliers: Array
    velocity: Array
    prices: Array
    bound: Array
    barred: tuple[Array, Array]
    shares: Array
    steps: int = 0

    @classmethod
    def of(cls, reach: Reach) -> Self:
        links = links_of(reach)
        zeros = np.zeros(len(links.start))
        barred = np.zeros(len(reach.value)), np.where(reach.is_state, 0, -np.inf)
        prices, shares = np.zeros((2, len(reach))), np.zeros(len(reach.variable))
        return cls(reach, links, zeros, zeros, prices, reach.bound(), barred, shares)

    def within(self, live: Array) -> Self:
        """With only these states, and the leaves that they leave."""
        reach, before = self.reach, np.append(0, live.cumsum())
        count = totals(reach.variable, live, len(reach.owner))[reach.banned_variable]
        leaves = np.zeros(len(reach.value))
        leaves[reach.leaf[before[reach.stop] - before[reach.start] == count]] = -np.inf
        return replace(self, barred=(leaves, np.where(live, 0, -np.inf)))

    def plain_bound(self, live: Array) -> Array:
        """That without multipliers, among these states. It is exact for a single cell."""
        reach, fits = self.reach, np.ones(len(self.reach), bool)
        for spent, most in ((reach.cost, FULL), (reach.swap, reach.questions.swaps)):
            least = np.minimum.reduceat(np.where(live, spent, np.inf), reach.state_starts)
            fits &= totals(reach.owner, least, len(reach)) <= most
        best = np.maximum.reduceat(reach.value + self.within(live).barred[0], reach.tree_starts)
        return np.where(fits, reach.offset + totals(reach.tree_owner, best, len(reach)), -np.inf)

    def only(self, kept: Array) -> Self:
        reach, (matrix, start, stop) = self.reach, self.links
        own, places = kept[reach.state_owner[start]], renumbered(kept[reach.state_owner])
        links = Links(matrix[own][:, kept[reach.leaf_owner]], places[start[own]], places[stop[own]])
        multipliers = self.multipliers[own], self.velocity[own], self.prices[:, kept]
        leaves, states = kept[reach.leaf_owner], kept[reach.state_owner]
        rest = (
            self.bound[kept],
            (self.barred[0][leaves], self.barred[1][states]),
            self.shares[states],
        )
        return type(self)(reach.only(kept), links, *multipliers, *rest, self.steps)

    def descended(self, steps: int) -> Self:
        reach, links, found = self.reach, self.links, self
        highest, lowest = (
            f.reduceat(reach.value, reach.tree_starts) for f in (np.maximum, np.minimum)
        )
        spread, variable = highest - lowest + 1e-12, reach.variable[links.start]
        scale = spread[reach.tree[links.leaves.indices[links.leaves.indptr[:-1]]]]
        usual = totals(variable, scale, len(reach.owner)) / np.bincount(
            variable, minlength=len(reach.owner)
        ).clip(1)
        leaf_heat, state_heat = LEAF_TEMPERATURE * spread, STATE_TEMPERATURE * usual + 1e-12
        price_step = BUDGET_STEP * totals(reach.tree_owner, spread, len(reach))
        for step in range(self.steps, self.steps + steps):
            (below_leaf, below_state, bound), rate = found.scores(), DECAY**step
            leaves = _softmax(below_leaf, rate * leaf_heat, reach.tree_starts, reach.tree)
            states = _softmax(below_state, rate * state_heat, reach.state_starts, reach.variable)
            before = np.append(0, states.cumsum())
            excess = links.leaves @ leaves + before[links.stop] - before[links.start] - 1
            velocity = MOMENTUM * found.velocity + excess
            multipliers = (found.multipliers + (STEP * rate) * scale * velocity).clip(0)
            prices = (found.prices + rate * price_step * self._overspent(states)).clip(0)
            bound = np.minimum(found.bound, bound)
            found = replace(found, multipliers=multipliers, prices=prices, bound=bound)
            found = replace(found, velocity=velocity * (multipliers > 0), steps=step + 1)
            found = replace(found, shares=0.8 * found.shares + 0.2 * states)
        return found

    def scores(self) -> tuple[Array, Array, Array]:
        """How far each leaf and each state lies below the best, as a negative, and the bound."""
        reach, links, count = self.reach, self.links, len(self.reach)
        leaves = reach.value + self.barred[0] - self.multipliers @ links.leaves
        states = self.barred[1] - covered(
            links.start, links.stop, self.multipliers, len(reach.variable)
        )
        if self.prices.any():
            states -= (self.prices[:, reach.state_owner] * (reach.cost, reach.swap)).sum(0)
        best_leaf = np.maximum.reduceat(leaves, reach.tree_starts).clip(-1e30)
        best_state = np.maximum.reduceat(states, reach.state_starts)
        bound = reach.offset + totals(reach.tree_owner, best_leaf, count)
        bound += totals(reach.owner, best_state, count)
        bound += totals(reach.state_owner[links.start], self.multipliers, count)
        bound += self.prices[0] * FULL + self.prices[1] * reach.questions.swaps
        return leaves - best_leaf[reach.tree], states - best_state[reach.variable], bound

    def rounded(self) -> Array:
        """Each variable's best state, as far as the rows stay valid."""
        reach, scores = self.reach, self.scores()[1]
        states = argmax_in(scores, reach.state_starts, reach.variable)
        order = np.lexsort((scores[reach.home] / (reach.cost[states] + 0.01), reach.owner))
        kept, starts = np.ones(len(states), bool), starts_of(reach.owner)
        for spent, most in ((reach.cost, FULL), (reach.swap, reach.questions.swaps[reach.owner])):
            own = spent[states][order]
            earlier = np.repeat((own.cumsum() - own)[starts], np.diff(starts, append=len(own)))
            kept[order] &= (own.cumsum() - earlier <= most) | (own == 0)
        states = np.where(kept, states, reach.home)
        sums = (reach.rows(states) - reach.questions.x) @ reach.rules.relations.T
        return np.where((sums <= reach.questions.room).all(1)[reach.owner], states, reach.home)

    def _overspent(self, states: Array) -> Array | float:
        reach = self.reach
        if reach.rules.order > 2 and not reach.rules.category.any():
            return 0.0
        spent = [
            totals(reach.state_owner, states * own, len(reach)) for own in (reach.cost, reach.swap)
        ]
        return np.clip([spent[0] - FULL, spent[1] - reach.questions.swaps], -1, 2)


def _softmax(below_best: Array, temperatures: Array, starts: Array, segment: Array) -> Array:
    weights = np.exp((below_best / temperatures[segment]).clip(-40))
    return weights / np.add.reduceat(weights, starts)[segment]

"""The valid rows near a table's clean ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..batch import per_sample
from ..runtime.rng import Noise
from .l1 import L1Ball
from .regions import Ball, L2Ball, LInfBall, NormRegion, Region
from .scattered import Scattered

BALLS: Mapping[float, Callable[..., Ball]] = {math.inf: LInfBall, 2: L2Ball, 1: L1Ball}
# A budget reaches a whole number that it misses by this share of itself, as 0.29 × 100 misses 29.
ROUNDING = 1e-6
PUSHES, REPAIRS = 2, 4
# The most other categories, and the most coarse columns, that one round of jumps tries.
MOST_SWAPS, LEAPING = 16, 4
# A column of whole numbers is coarse if its whole budget makes fewer steps.
COARSE = 16


class RowRules(NamedTuple):
    """What all rows have in common.

    Attributes:
        order: That of the norm, or 0 for a count of columns.
        whole, category: Whether each column holds whole numbers, or the numbers of categories.
        relations: A row of coefficients for each linear inequality.
    """

    order: float
    whole: Tensor
    category: Tensor
    relations: Tensor


@dataclass(frozen=True, eq=False)
class RowRegion(Region):
    """A norm ball around each row, within ranges and linear relations, and some changed categories.

    An attack moves δ smoothly, and `apply` rounds it to a valid row. So small steps add up, and the
    model sees nothing but valid rows.

    Attributes:
        unit: Each column's whole budget. Under L0 it is how far a changed column may move.
        low, high: The values that each column may take, whatever the budget.
        count: Under L0, how many columns may change.
        swaps: How many categories may change. They take no part in any other norm.
        room: For each relation, the most that its coefficients times δ may add up to.
    """

    unit: Tensor
    low: Tensor
    high: Tensor
    count: Tensor
    swaps: Tensor
    room: Tensor
    rules: RowRules

    @classmethod
    def of(cls, region: Region) -> "RowRegion | None":
        """The same set with each element as a column, if it is a plain ball or an L0 budget."""
        if isinstance(region, RowRegion):
            return region
        x, none = region.x, region.x.new_zeros(len(region.x), dtype=torch.long)
        if type(region) in BALLS.values() and isinstance(region, Ball):
            order, count = region.order, none
        elif type(region) is Scattered and region.first == 1:
            if any(x.shape[dim] > 1 for dim in region.channels):
                return None
            order, count = 0, region.count
        else:
            return None
        ends = (torch.as_tensor(end).to(x) for end in region.bounds or (-math.inf, math.inf))
        flat = [part.expand_as(x).flatten(1) for part in (x, region.unit, *ends)]
        neither = torch.zeros_like(flat[0][0], dtype=torch.bool)
        rules = RowRules(order, neither, neither, flat[0][:0])
        return cls(flat[0], flat[1], flat[2], flat[3], count, none, flat[0][:, :0], rules)

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value that each column can reach."""
        x, rules = self.x, self.rules
        reach = self.unit.where(~rules.whole, (self.unit * (1 + ROUNDING)).floor())
        reach = reach.masked_fill(rules.category & (self.swaps[:, None] > 0), torch.inf)
        if rules.order == 0:
            reach = reach.masked_fill(self.count[:, None] == 0, 0)
        low, high = (x - reach).maximum(self.low), (x + reach).minimum(self.high)
        low, high = low.where(~rules.whole, low.ceil()), high.where(~rules.whole, high.floor())
        return low.minimum(x), high.maximum(x)

    @cached_property
    def movable_columns(self) -> Tensor:
        return self.ends[0] < self.ends[1]

    def resized(self, radius: Tensor) -> Self:
        """With so many times each row's budget."""
        if self.rules.order == 0:
            return replace(self, count=(self.count * radius + 1e-3).long())
        return replace(self, unit=self.unit * per_sample(radius, self.x).to(self.x.dtype))

    def start(self, noise: Noise) -> Tensor:
        return self._related(self._numbers.start(noise))

    def direction(self, gradient: Tensor) -> Tensor:
        return self._numbers.direction(gradient)

    def movable(self, delta: Tensor, gradient: Tensor) -> Tensor:
        return self._numbers.movable(self._numeric(delta), gradient)

    def project(self, delta: Tensor) -> Tensor:
        return self._member(self._numbers.project(self._numeric(delta)), delta)

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        numeric = self._numeric(delta)
        gradient = self._numbers.movable(numeric, gradient)
        return self._member(self._numbers.step(numeric, gradient, size), delta)

    def extreme(self, gradient: Tensor) -> Tensor:
        return self._related(self._numbers.extreme(gradient))

    def part(self, delta: Tensor, share: Tensor | float) -> Tensor:
        return delta.where(self.rules.category, share * delta)

    def jumps(self, delta: Tensor, noise: Noise) -> list[Tensor]:
        low, high = self.ends
        others = (
            int(((high - low) * self.rules.category).sum(1).max()) if self._has_categories else 0
        )
        swaps = [self.swapped(delta, noise.fork(n)) for n in range(min(MOST_SWAPS, 2 * others))]
        return [*swaps, *self._leaps(delta)]

    def _leaps(self, delta: Tensor) -> list[Tensor]:
        """A coarse column that δ leans toward goes on to its next whole number, or to its end."""
        if self.rules.order not in (1, 2) or not (count := int(self._coarse.sum(1).max())):
            return []
        leaning = self._costs(delta) * self._coarse
        ends = self._moves[0].where(delta < 0, self._moves[1])
        nexts, found = (delta.trunc() + delta.sign()).clamp(*self._moves), []
        for column in leaning.topk(min(count, LEAPING)).indices.T:
            chosen = torch.zeros_like(self._coarse).scatter(1, column[:, None], True) & self._coarse
            found += [self._around(goal.where(chosen, delta), chosen) for goal in (nexts, ends)]
        return found

    def swapped(self, delta: Tensor, noise: Noise) -> Tensor:
        """δ with a random category in a random column, if need be in place of an earlier one."""
        (low, high), free = self.ends, self.movable_columns & self.rules.category
        draws = noise.uniform(self.x)
        chosen = free & (draws == (draws * free).amax(1, True))
        codes = (noise.fork("code").uniform(self.x) * (high - low + 1)).floor().minimum(high - low)
        moved = (low + codes - self.x).where(chosen, delta)
        return self._member(self._numeric(moved), moved, draws)

    def apply(self, delta: Tensor) -> Tensor:
        whole = self._repaired(self._rounded(delta), whole=True)
        return (self.x + whole).clamp(*self.ends)

    def size(self, delta: Tensor) -> Tensor:
        if self.rules.order == 0:
            return ((delta != 0).sum(1) / self.count).nan_to_num(0, torch.inf).to(delta.dtype)
        shares = (delta / self.unit).where((delta != 0) & ~self.rules.category, 0)
        return torch.linalg.vector_norm(shares, self.rules.order, 1)

    def distance(self, delta: Tensor, level: float) -> Tensor:
        size = level * self.size(self.apply(delta) - self.x).double()
        return size.round() if self.rules.order == 0 else size

    def contains(self, inputs: Tensor) -> Tensor:
        (low, high), rules, delta = self.ends, self.rules, inputs - self.x
        valid = (inputs >= low) & (inputs <= high)
        valid &= (inputs == inputs.round()) | ~(rules.whole | rules.category)
        few = ((delta != 0) & rules.category).sum(1) <= self.swaps
        related = (delta @ rules.relations.T <= self.room + self._tolerance).all(1)
        within = self.size(delta) <= 1 if rules.order == 0 else super().contains(inputs)
        return valid.all(1) & few & related & within

    def nearby(self) -> Region:
        return self._numbers.nearby()

    def smooth(self) -> Region:
        return self._numbers

    def enclosing(self) -> Region | None:
        return None if self._has_categories else self._numbers

    @cached_property
    def _has_categories(self) -> bool:
        return bool((self.movable_columns & self.rules.category).any())

    @cached_property
    def _numbers(self) -> NormRegion:
        """The continuous ball of the columns that are numbers and can move."""
        unit = self.unit.masked_fill(self.rules.category | ~self.movable_columns, 0)
        if self.rules.order == 0:
            places = torch.ones_like(self.count)
            return Scattered(self.x, unit, self.ends, self.count, places, (), 1)
        return BALLS[self.rules.order](self.x, unit * (1 + ROUNDING * self.rules.whole), self.ends)

    @cached_property
    def _tolerance(self) -> Tensor:
        """For each relation, what rounding may add to it."""
        spans = self.ends[1] - self.ends[0]
        slack = 4 * torch.finfo(self.x.dtype).eps * (self.x.abs() + spans) + ROUNDING * spans
        return slack.masked_fill(self.rules.whole, 1e-9) @ self.rules.relations.abs().T

    def _numeric(self, delta: Tensor) -> Tensor:
        return delta.masked_fill(self.rules.category, 0)

    def _member(self, numeric: Tensor, delta: Tensor, ranks: Tensor | None = None) -> Tensor:
        """A point of the ball, with the categories of `delta` that rank highest."""
        if not self._has_categories:
            return self._related(numeric)
        codes = ((self.x + delta).round().clamp(*self.ends) - self.x) * self.rules.category
        codes = codes * _first(codes != 0, codes.abs() if ranks is None else ranks, self.swaps)
        if self.rules.order == 0:
            left = self.count - (codes != 0).sum(1)
            numeric = numeric * _first(numeric != 0, (numeric / self.unit).abs(), left)
        return self._related(numeric) + codes

    def _related(self, delta: Tensor) -> Tensor:
        """Moves δ toward the relations that it violates, and shortens it until it keeps them."""
        relations, ball = self.rules.relations, self._numbers
        for _ in range(PUSHES if len(relations) and self.rules.order else 0):
            if not (excess := (delta @ relations.T - self.room - self._tolerance).relu()).any():
                return delta
            weights = ball.unit.square()
            steps = excess / (weights @ relations.square().T).clamp_min(1e-30)
            delta = ball.project(delta - steps @ relations * weights)
        return self._repaired(delta, whole=False)

    def _repaired(self, delta: Tensor, whole: bool) -> Tensor:
        """Shortens the moves that violate a relation, and at last undoes all that are in any."""
        relations = self.rules.relations
        for turn in range(REPAIRS + 1 if len(relations) else 0):
            excess = delta @ relations.T - self.room
            if not (violated := excess > self._tolerance).any():
                break
            if turn == REPAIRS:
                return delta.masked_fill(violated.any(1, True) & relations.any(0), 0)
            terms = delta[:, None] * relations
            kept = (1 - excess / terms.relu().sum(2)).where(violated, 1).clamp(0, 1)
            delta = delta * kept[..., None].where(terms > 0, 1).amin(1)
            delta = self._truncated(delta) if whole else delta
        return delta

    def _truncated(self, delta: Tensor) -> Tensor:
        return (
            (delta + (ROUNDING * delta).clamp(-0.01, 0.01)).trunc().where(self.rules.whole, delta)
        )

    def _rounded(self, delta: Tensor) -> Tensor:
        """Under L1 and L2, coarse columns are rounded first, and the others get what is left."""
        rules, coarse = self.rules, self._coarse
        if rules.order not in (1, 2):
            return delta.round().where(rules.whole | rules.category, delta)
        inner = self._truncated(delta)
        outer, fraction = inner + delta.sign(), (delta - inner).abs() * coarse
        spent = self._costs(inner) * coarse
        extra, left = self._costs(outer) - spent, 1 - spent.sum(1, True)
        wanted = (fraction > 0.5) & (extra <= left)
        ranked = fraction.argsort(dim=1, descending=True, stable=True)
        fits = (extra * wanted).gather(1, ranked).cumsum(1) <= left
        rounded = outer.where(wanted & fits.scatter(1, ranked, fits), inner)
        total = self._costs(delta).sum(1, True).clamp_max(1)
        return self._truncated(self._around(rounded.where(coarse, delta), coarse, total))

    def _around(self, delta: Tensor, kept: Tensor, least: Tensor | float = 0) -> Tensor:
        """δ, with the columns that aren't `kept` scaled so that all cost from `least` to 1."""
        costs = self._costs(delta)
        held, needed = (costs * kept).sum(1, True), (costs * ~kept).sum(1, True)
        given = needed.clamp(least - held, 1 - held).relu()
        share = (given / needed).where((given - needed).abs() > 2 * ROUNDING, 1).nan_to_num(1, 1)
        scaled = (share ** (1 / self.rules.order) * delta).clamp(*self._moves)
        return delta.where(kept | self.rules.category, scaled)

    @cached_property
    def _moves(self) -> tuple[Tensor, Tensor]:
        return self.ends[0] - self.x, self.ends[1] - self.x

    def _costs(self, delta: Tensor) -> Tensor:
        return (delta * self._per_unit).abs() ** self.rules.order

    @cached_property
    def _per_unit(self) -> Tensor:
        return (1 / self._numbers.unit).nan_to_num(0, 0, 0)

    @cached_property
    def _coarse(self) -> Tensor:
        """The columns of whole numbers in which one step takes much of the budget."""
        return self.rules.whole & self.movable_columns & (self.unit < COARSE)


def _first(among: Tensor, ranks: Tensor, count: Tensor) -> Tensor:
    """In each row, the `count` highest of those that are `among`."""
    order = ranks.where(among, -1).argsort(dim=1, descending=True, stable=True)
    return among & (order.argsort(1) < count[:, None])

"""The part of an ensemble that each of many rows can reach, in arrays that hold all of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...threats.rows import RowRegion
from .cells import NO_SET, Grid
from .segments import Array, numbered, ragged_range, renumbered, starts_of, totals

# A row keeps to its budget up to this share of it, which is less than the recheck allows.
FULL = 1 + 2e-6


class Questions(NamedTuple):
    """Whether a valid row exists whose outputs · `weights` + `constant` exceed 0, for each row.

    Attributes:
        low, high: How far each column can move.
        unit: A column's change costs (change / unit) to the power `order`, and 1 may be spent.
            Under L0 any change costs 1 / unit.
        slack: How near to 0 the model's own arithmetic may still decide otherwise.
    """

    x: Array
    gaps: Array
    low: Array
    high: Array
    unit: Array
    swaps: Array
    room: Array
    weights: Array
    constant: Array
    slack: Array

    @classmethod
    def of(cls, region: RowRegion, gaps: Array, *goal: Array) -> Self:
        unit = region.unit if region.rules.order else region.count[:, None].expand_as(region.x)
        parts = region.x, *region.ends, unit, region.swaps, region.room
        x, *others = (part.cpu().double().numpy() for part in parts)
        return cls(x, gaps, *others, *goal)

    def at(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))


class Rules(NamedTuple):
    """`RowRules` as arrays."""

    order: float
    whole: Array
    category: Array
    relations: Array

    @classmethod
    def of(cls, region: RowRegion) -> Self:
        order, whole, category, relations = region.rules
        return cls(
            order, whole.cpu().numpy(), category.cpu().numpy(), relations.cpu().double().numpy()
        )

    def cost(self, change: Array, unit: Array, column: Array) -> Array:
        """The share of the budget that each change takes. Under L∞ none competes with another."""
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = (
                np.abs(change) ** self.order / unit ** (self.order or 1) if self.order < 3 else 0
            )
        return np.where((change == 0) | (self.category[column] & bool(self.order)), 0.0, shares)


@dataclass(frozen=True)
class Reach:
    """Trees with a choice of leaves, and variables with a choice of states, for each question.

    A variable is a column that some of those leaves depend on, and a state is a run of its cells.
    A spare state, which can't be taken, ends each variable. All arrays are in the questions' order.

    Attributes:
        ids: Each question's number among the first ones.
        offset: Each question's constant, with the trees that have no choice.
        value, tree: Of each leaf.
        tree_owner, owner: The question of each tree, and of each variable.
        leaf, start, stop: A leaf can't be reached from the states in this range.
        column, home: Of each variable. The latter is the state of the clean row.
        variable, low, high: Of each state.
        work: How many leaves and entries it took to find all this.
    """

    questions: Questions
    rules: Rules
    ids: Array
    offset: Array
    value: Array
    tree: Array
    tree_owner: Array
    leaf: Array
    start: Array
    stop: Array
    owner: Array
    column: Array
    home: Array
    variable: Array
    low: Array
    high: Array
    work: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def tree_starts(self) -> Array:
        return starts_of(self.tree)

    @cached_property
    def state_starts(self) -> Array:
        return starts_of(self.variable)

    @cached_property
    def state_owner(self) -> Array:
        return self.owner[self.variable]

    @cached_property
    def leaf_owner(self) -> Array:
        return self.tree_owner[self.tree]

    @cached_property
    def banned_variable(self) -> Array:
        return self.variable[self.start]

    @cached_property
    def is_state(self) -> Array:
        return self.low <= self.high

    @cached_property
    def change(self) -> Array:
        """The least change that leads to each state."""
        return self.nearest - self.questions.x[self.owner, self.column][self.variable]

    @cached_property
    def nearest(self) -> Array:
        clean = self.questions.x[self.owner, self.column][self.variable]
        return np.where(self.is_state, clean.clip(self.low, self.high), clean)

    @cached_property
    def cost(self) -> Array:
        unit = self.questions.unit[self.owner, self.column][self.variable]
        return self.rules.cost(self.change, unit, self.column[self.variable])

    @cached_property
    def swap(self) -> Array:
        """1 for each state that is another category."""
        return (self.rules.category[self.column[self.variable]] & (self.change != 0)).astype(float)

    def bound(self) -> Array:
        """For each question, what its trees would give if each had its best leaf."""
        best = np.maximum.reduceat(self.value, self.tree_starts) if len(self.value) else self.value
        return self.offset + totals(self.tree_owner, best, len(self))

    def rows(self, states: Array) -> Array:
        """Each question's row, with a state for each variable."""
        rows = self.questions.x.copy()
        rows[self.owner, self.column] = self.nearest[states]
        return rows

    def states_of(self, rows: Array) -> Array:
        values = rows[self.owner, self.column][self.variable]
        return np.flatnonzero((self.low <= values) & (values <= self.high))

    def only(self, kept: Array) -> Self:
        """With the questions at which `kept` is true."""
        if kept.all():
            return self
        places, trees, variables = renumbered(kept), kept[self.tree_owner], kept[self.owner]
        leaves, states = trees[self.tree], variables[self.variable]
        entries, state_places = leaves[self.leaf], renumbered(states)
        return type(self)(
            self.questions.at(kept),
            self.rules,
            self.ids[kept],
            self.offset[kept],
            self.value[leaves],
            renumbered(trees)[self.tree[leaves]],
            places[self.tree_owner[trees]],
            renumbered(leaves)[self.leaf[entries]],
            state_places[self.start[entries]],
            state_places[self.stop[entries]],
            places[self.owner[variables]],
            self.column[variables],
            state_places[self.home[variables]],
            renumbered(variables)[self.variable[states]],
            self.low[states],
            self.high[states],
            self.work,
        )

    def repeated(self, times: int) -> Self:
        """One question, so many times over."""
        leaves, states, none = len(self.value), len(self.variable), np.zeros(times, int)
        strides = {"tree": len(self.tree_owner), "tree_owner": 1, "owner": 1, "leaf": leaves}
        strides |= dict.fromkeys(("start", "stop", "home"), states) | {"variable": len(self.owner)}
        strides |= dict.fromkeys(("ids", "offset", "value", "column", "low", "high"), 0)
        copies = np.arange(times)[:, None]
        tiled = {name: (getattr(self, name) + copies * n).ravel() for name, n in strides.items()}
        return replace(self, questions=self.questions.at(none), **tiled)

    def with_leaves(self, kept: Array) -> Self:
        """Without leaves that no answer needs. Each tree must keep one."""
        entries = kept[self.leaf]
        banned = {"start": self.start[entries], "stop": self.stop[entries]}
        leaf = renumbered(kept)[self.leaf[entries]]
        return replace(self, value=self.value[kept], tree=self.tree[kept], leaf=leaf, **banned)


def reach_of(grid: Grid, questions: Questions, rules: Rules) -> Reach:
    """The questions that each tree's best leaf already answers with no are left out."""
    x, low, high = (grid.cells_of(part) for part in (questions.x, questions.low, questions.high))
    asked, leaves = _descended(grid, questions, low, high)
    values = grid.ensemble.nodes.value
    value = np.einsum("lk,lk->l", values[leaves], questions.weights[asked])
    trees = asked * len(values) + _root_of(grid)[leaves]
    starts, tree = starts_of(trees), numbered(trees)
    best, worst = (pick.reduceat(value, starts) for pick in (np.maximum, np.minimum))
    is_open = questions.constant + totals(asked[starts], best, len(x)) >= -questions.slack
    offset = questions.constant + totals(asked[starts], best * (best == worst), len(x))
    varied = (best > worst) & is_open[asked[starts]]
    kept, places = varied[tree], renumbered(is_open)
    asked, questions = places[asked[kept]], questions.at(is_open)
    parts = _variables(
        grid, questions, asked, leaves[kept], x[is_open], low[is_open], high[is_open]
    )
    tree = renumbered(varied)[tree[kept]]
    ids, owners = np.flatnonzero(is_open), asked[starts_of(tree)]
    choices = offset[is_open], value[kept], tree, owners
    found = Reach(questions, rules, ids, *choices, *parts, work=len(leaves) // 2 + len(parts[0]))  # type: ignore[misc, arg-type]
    return found.with_leaves(_affordable(found))


def _root_of(grid: Grid) -> Array:
    roots = grid.ensemble.roots
    return np.repeat(roots, np.diff(roots, append=len(grid.column)))


def _descended(grid: Grid, questions: Questions, low: Array, high: Array) -> tuple[Array, Array]:
    """Pairs of a question and a leaf that its box of cells may reach, in order."""
    roots, size, width = grid.ensemble.roots, len(grid.column), low.shape[1]
    outputs = np.logical_or.reduceat(grid.ensemble.nodes.value != 0, roots)
    asked, tree = np.nonzero((questions.weights != 0).astype(np.float32) @ outputs.T)
    nodes, found, has_gaps = roots[tree], [], questions.gaps.any()
    low, high, gaps = low.ravel(), high.ravel(), questions.gaps.ravel()
    while len(nodes):
        column = grid.column[nodes]
        if (is_leaf := column < 0).any():
            found.append(asked[is_leaf] * size + nodes[is_leaf])
            asked, nodes, column = asked[~is_leaf], nodes[~is_leaf], column[~is_leaf]
        at, cut = asked * width + column, grid.cut[nodes]
        down, up = low[at] < cut, high[at] >= cut
        if len(grid.uppers) and len(coded := np.flatnonzero(grid.sets[nodes] != NO_SET)):
            first, last, row = low[at[coded]], high[at[coded]], grid.sets[nodes[coded]]
            count = grid.uppers[row + last + 1] - grid.uppers[row + first]
            down[coded], up[coded] = count <= last - first, count > 0
        if has_gaps and len(missing := np.flatnonzero(gaps[at])):
            up[missing] = grid.by_gap[nodes[missing]] == grid.upper[nodes[missing]]
            down[missing] = ~up[missing]
        both = np.flatnonzero(down & up)
        children = np.where(down, grid.lower[nodes], grid.upper[nodes])
        asked, nodes = np.append(asked, asked[both]), np.append(children, grid.upper[nodes[both]])
    return np.divmod(np.sort(np.concatenate([asked, *found])), size)


def _variables(
    grid: Grid, questions: Questions, asked: Array, leaves: Array, x: Array, low: Array, high: Array
) -> tuple[Array, ...]:
    """The fields of a `Reach` from `leaf` on. `x`, `low` and `high` are cells."""
    entries, leaf = ragged_range(grid.spans[leaves], grid.spans[leaves + 1])
    cells, width = int(grid.offsets[-1]), x.shape[1]
    columns = np.repeat(np.arange(width), np.diff(grid.offsets))
    at = asked[leaf] * width + columns[grid.banned[0][entries]]
    start = np.maximum(grid.banned[0][entries], low.ravel()[at])
    stop = np.minimum(grid.banned[1][entries], high.ravel()[at] + 1)
    cuts = np.flatnonzero((start < stop) & ~questions.gaps.ravel()[at])
    leaf, at, shift = leaf[cuts], at[cuts], asked[leaf[cuts]] * cells
    start, stop = start[cuts] + shift, stop[cuts] + shift
    owner, column = np.divmod(np.flatnonzero(np.bincount(at, minlength=x.size)), width)
    home, first, spare = (part[owner, column] + owner * cells for part in (x, low, high + 1))
    is_edge = np.zeros(len(x) * cells, bool)
    for edges in (start, stop, first, spare):
        is_edge[edges] = True
    edges, places = np.flatnonzero(is_edge), is_edge.cumsum(dtype=np.int32) - 1
    variable = np.repeat(np.arange(len(owner)), places[spare] - places[first] + 1)
    ends = (part[owner, column][variable] for part in (questions.low, questions.high))
    lows = np.maximum(grid.first[edges % cells], next(ends))
    highs = np.minimum(grid.last[(np.roll(edges, -1) - 1) % cells], next(ends))
    lows[places[spare]], highs[places[spare]] = 1, 0
    start, stop, home = (places[part].astype(int) for part in (start, stop, home))
    return leaf, start, stop, owner, column, home, variable, lows, highs


def _affordable(reach: Reach) -> Array:
    """Whether each leaf's own path keeps to the budget, and to the number of categories."""
    home, leaves = reach.home[reach.banned_variable], len(reach.value)
    away = np.flatnonzero((reach.start <= home) & (home < reach.stop))
    # The nearest states that are left lie just outside the range. The one before may be a spare.
    costs = np.append(np.where(reach.is_state, reach.cost, np.inf), np.inf)
    least = np.minimum(costs[reach.start[away] - 1], costs[reach.stop[away]])
    swaps = reach.rules.category[reach.column[reach.banned_variable[away]]]
    few = totals(reach.leaf[away], swaps, leaves) <= reach.questions.swaps[reach.leaf_owner]
    return few & (totals(reach.leaf[away], least, leaves) <= FULL)

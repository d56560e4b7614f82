"""Cuts each column into the cells that no tree tells apart, and gives each leaf in those terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...models.trees.ensemble import Array, Ensemble, NotTrees
from ...models.trees.model import TreeModel
from .segments import ragged_range, starts_of


class Extent(NamedTuple):
    """For each column, the values that a search can meet, and whether they are whole or codes."""

    low: Array
    high: Array
    whole: Array
    category: Array
    dtype: type


@dataclass(frozen=True)
class Grid:
    """The cells of all columns are numbered in one sequence. A spare one ends each column.

    Attributes:
        offsets: The first cell of each column, and then their number.
        first, last: The lowest and the highest value of each cell.
        column: The column of each node, or -1 for a leaf.
        lower, upper, by_gap: Its children below and from its `cut`, and the one that a gap takes.
        sets: For a node that has no one cut, where its row of `uppers` begins, less its column's
            first cell.
        uppers: For each such node, how many of the cells before each go to `upper`.
        spans: For each node, where its entries begin in `banned`.
        banned: Shaped (2, entries): the runs of cells that can't reach a leaf. They are disjoint.
    """

    ensemble: Ensemble
    offsets: Array
    first: Array
    last: Array
    column: Array
    cut: Array
    lower: Array
    upper: Array
    by_gap: Array
    sets: Array
    uppers: Array
    spans: Array
    banned: Array

    def cells_of(self, values: Array) -> Array:
        """Of rows without gaps."""
        ends = zip(self.offsets, self.offsets[1:] - 1, values.T, strict=False)
        found = [a + np.searchsorted(self.first[a + 1 : b], own, "right") for a, b, own in ends]
        return np.stack(found, 1)


NO_SET = np.iinfo(np.int64).min


def grid_of(model: TreeModel, extent: Extent, gaps: Array) -> Grid:
    """Thresholds are traced back through the model's own steps, and so through their rounding.

    Args:
        gaps: Whether each column has any.
    """
    ensemble, nodes = model.ensemble, model.ensemble.nodes
    inner = np.flatnonzero(nodes.feature >= 0)
    column = np.full(len(nodes.feature), -1)
    column[inner] = model.columns_of(nodes.feature[inner])
    if not extent.category[column[list(nodes.sets)]].all():
        raise NotTrees("it takes a column for categories that the data has as numbers")
    probe = _Probe(model, extent)
    numeric = inner[~extent.category[column[inner]]]
    flips, rises, firsts = _thresholds(probe, nodes.feature[numeric], nodes.threshold[numeric])
    offsets = np.cumsum([0, *(len(own) + 1 for own in firsts)])
    cut, is_left_lower = np.zeros_like(column), np.ones(len(column), bool)
    for at, own in _by_column(column[numeric]):
        cut[numeric[own]] = offsets[at] + np.searchsorted(firsts[at], flips[own])
    is_left_lower[numeric] = rises
    has_sets = extent.category | ensemble.zero_is_gap
    sets, uppers = _sets(probe, column, offsets, firsts, inner[has_sets[column[inner]]])
    is_left_lower[sets != NO_SET] = True
    lower, upper = (np.where(is_left_lower == side, nodes.left, nodes.right) for side in (1, 0))
    by_gap, features = lower.copy(), model.features(np.where(gaps, np.nan, extent.low)[None])[0]
    left = ensemble.goes_left(inner, features[nodes.feature[inner]])
    by_gap[inner] = np.where(left, nodes.left[inner], nodes.right[inner])
    first = np.concatenate([np.append(own, np.inf) for own in firsts])
    steps = np.repeat(extent.whole | extent.category, np.diff(offsets))
    after = np.roll(first, -1)
    last = np.where(steps, after - 1, np.nextafter(after.astype(extent.dtype), -np.inf))
    links = column, cut, lower, upper, by_gap, sets, uppers
    return Grid(ensemble, offsets, first, last, *links, *_banned(offsets, *links))


@dataclass(frozen=True)
class _Probe:
    model: TreeModel
    extent: Extent

    def features(self, features: Array, values: Array) -> Array:
        """Each feature, where its own column has the value. All columns are varied at once."""
        columns = self.model.columns_of(features)
        order, rows = columns.argsort(stable=True), np.empty_like(columns)
        rows[order] = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
        table = np.tile(self.extent.low, (rows.max(initial=0) + 1, 1))
        table[rows, columns] = values
        exact, dtype = self.model.features(table)[rows, features], self.model.ensemble.dtype
        with np.errstate(over="ignore"):
            cast = exact.astype(dtype)
        # A value that only rounds to 0 is no gap.
        is_lost = (cast == 0) & self.model.ensemble.zero_is_gap
        return np.where(is_lost, exact, cast)


def _thresholds(probe: _Probe, features: Array, limits: Array) -> tuple[Array, Array, list[Array]]:
    """Each split's first value on its second side, whether that is right, and the cells."""
    extent, count = probe.extent, len(features)
    if probe.model.ensemble.zero_is_gap:  # Then 0 is a cell of its own.
        used, below = np.unique(features), np.nextafter(0.0, -1.0)
        features = np.concatenate([features, used, used])
        limits = np.concatenate([limits, np.repeat([below, 0], len(used))])
    distinct, inverse = np.unique(features + 1j * limits.clip(-1e308, 1e308), return_inverse=True)
    features, columns = distinct.real.astype(int), probe.model.columns_of(distinct.real.astype(int))
    flips, rises = _bisected(probe, features, distinct.imag)
    firsts = [np.array([-np.inf])] * len(extent.low)
    for at, own in _by_column(columns):
        firsts[at] = np.unique(np.append(flips[own][np.isfinite(flips[own])], -np.inf))
    for at in np.flatnonzero(extent.category).tolist():
        firsts[at] = np.append(-np.inf, np.arange(extent.low[at] + 1, extent.high[at] + 1))
    return flips[inverse[:count]], rises[inverse[:count]], firsts


def _bisected(probe: _Probe, features: Array, limits: Array) -> tuple[Array, Array]:
    """The first value that goes otherwise than the lowest, and whether the lowest goes left."""
    extent, columns = probe.extent, probe.model.columns_of(features)
    whole, low, high = extent.whole[columns], extent.low[columns], extent.high[columns]
    rises = probe.features(features, low) <= limits
    changes = rises != (probe.features(features, high) <= limits)
    active = np.flatnonzero(changes)
    while len(active):
        middle = _between(low[active], high[active], whole[active], extent.dtype)
        is_new = (low[active] < middle) & (middle < high[active])
        active, middle = active[is_new], middle[is_new]
        same = (probe.features(features[active], middle) <= limits[active]) == rises[active]
        low[active[same]], high[active[~same]] = middle[same], middle[~same]
    return np.where(changes, high, np.inf), rises


def _between(low: Array, high: Array, whole: Array, dtype: type) -> Array:
    """Halfway by the order of the type's numbers, so that 64 halvings end any search."""
    bits = np.dtype(f"i{np.dtype(dtype).itemsize}")
    ranks = [np.abs(end).astype(dtype).view(bits) * np.where(end < 0, -1, 1) for end in (low, high)]
    rank = (ranks[0] >> 1) + (ranks[1] >> 1) + (ranks[0] & ranks[1] & 1)
    middle = np.abs(rank).astype(bits).view(dtype) * np.sign(rank)
    return np.where(whole, np.floor(low / 2 + high / 2), middle)


def _sets(
    probe: _Probe, column: Array, offsets: Array, firsts: list[Array], chosen: Array
) -> tuple[Array, Array]:
    """`Grid.sets` and `Grid.uppers` for the `chosen` nodes. Each is asked about every cell."""
    model, ensemble = probe.model, probe.model.ensemble
    sets, tables, held = np.full(len(column), NO_SET), [np.zeros(0, np.int32)], 0
    for at, own in _by_column(column[chosen]):
        table, nodes = np.tile(probe.extent.low, (len(firsts[at]), 1)), chosen[own]
        table[:, at] = firsts[at].clip(probe.extent.low[at])
        values = model.features(table)[:, ensemble.nodes.feature[nodes]].T
        right = ~ensemble.goes_left(np.broadcast_to(nodes[:, None], values.shape), values)
        tables.append(np.pad(right.cumsum(1, np.int32), ((0, 0), (1, 0))).ravel())
        sets[nodes] = held + np.arange(len(nodes)) * (len(table) + 1) - offsets[at]
        held += len(tables[-1])
    return sets, np.concatenate(tables)


def _banned(
    offsets: Array,
    column: Array,
    cut: Array,
    lower: Array,
    upper: Array,
    by_gap: Array,
    sets: Array,
    uppers: Array,
) -> tuple[Array, Array]:
    """`Grid.spans` and `Grid.banned`: the union of what each split above a leaf rules out."""
    inner, parent = np.flatnonzero(column >= 0), np.full(len(column), -1)
    parent[lower[inner]], parent[upper[inner]] = inner, inner
    owners, starts, ends = _ruled_out(offsets, column, cut, lower, upper, sets, uppers)
    spans = np.searchsorted(owners, np.arange(len(column) + 1))
    leaves = nodes = np.flatnonzero(column < 0)
    pairs = [(leaves[:0], leaves[:0])]
    while len(nodes):
        runs, which = ragged_range(spans[nodes], spans[nodes + 1])
        pairs.append((leaves[which], runs))
        leaves, nodes = leaves[parent[nodes] >= 0], parent[nodes][parent[nodes] >= 0]
    leaves, runs = map(np.concatenate, zip(*pairs, strict=True))
    a, b = (leaves * offsets[-1] + side[runs] for side in (starts, ends))
    order = a.argsort()
    a, reached = a[order], np.maximum.accumulate(b[order])
    begins = np.flatnonzero(a > np.append(-1, reached[:-1]))
    leaves, first = np.divmod(a[begins], offsets[-1])
    last = np.maximum.reduceat(reached, begins) - leaves * offsets[-1] if len(a) else first
    return np.searchsorted(leaves, np.arange(len(column) + 1)), np.stack([first, last])


def _ruled_out(
    offsets: Array,
    column: Array,
    cut: Array,
    lower: Array,
    upper: Array,
    sets: Array,
    uppers: Array,
) -> tuple[Array, Array, Array]:
    """By child, in order, the runs of cells that its parent sends the other way."""
    plain, coded = (np.flatnonzero((column >= 0) & ((sets == NO_SET) == is_)) for is_ in (1, 0))
    begin, end = offsets[column[plain]], offsets[column[plain] + 1] - 1
    cells, which = ragged_range(offsets[column[coded]], offsets[column[coded] + 1] - 1)
    is_upper = np.diff(uppers)[sets[coded][which] + cells] > 0
    runs = starts_of(2 * which + is_upper)
    stops, nodes = cells[np.roll(runs, -1) - 1] + 1, coded[which[runs]]
    children = np.where(is_upper[runs], lower[nodes], upper[nodes])
    owners = np.concatenate([lower[plain], upper[plain], children])
    starts = np.concatenate([cut[plain], begin, cells[runs]])
    ends = np.concatenate([end, cut[plain], stops])
    order = np.flatnonzero(starts < ends)[owners[starts < ends].argsort(stable=True)]
    return owners[order], starts[order], ends[order]


def _by_column(columns: Array) -> list[tuple[int, Array]]:
    """Each that occurs, with the places where it does."""
    order = columns.argsort(stable=True)
    starts = starts_of(columns[order])
    return list(zip(columns[order][starts].tolist(), np.split(order, starts[1:]), strict=False))

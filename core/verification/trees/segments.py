"""Operations on arrays that hold many short lists end to end."""

import numpy as np

Array = np.ndarray


def starts_of(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])


def numbered(keys: Array) -> Array:
    """The number of each key's run, from 0."""
    return np.append(0, keys[1:] != keys[:-1])[: len(keys)].cumsum()


def ragged_range(starts: Array, stops: Array) -> tuple[Array, Array]:
    """All the ranges end to end, and which of them each number is from."""
    counts = stops - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(which)) + (stops - counts.cumsum())[which], which


def argmax_in(values: Array, starts: Array, segment: Array) -> Array:
    """The place of the first highest value in each segment. `segment` numbers each value's."""
    tops = np.flatnonzero(values == np.maximum.reduceat(values, starts)[segment])
    return tops[starts_of(segment[tops])]


def totals(segment: Array, values: Array, count: int) -> Array:
    """The sum of the values in each of so many segments."""
    return np.bincount(segment, values, count).astype(float, copy=False)


def covered(starts: Array, stops: Array, weights: Array, count: int) -> Array:
    """For each of so many places, the total weight of the ranges that hold it."""
    return (totals(starts, weights, count + 1) - totals(stops, weights, count + 1)).cumsum()[:-1]


def renumbered(kept: Array) -> Array:
    """Each item's place among those that are kept."""
    return kept.cumsum() - 1

"""The inequalities that tie each tree's choice of a leaf to the variables' states."""

from typing import Any, NamedTuple

import numpy as np

from .reach import Reach
from .segments import Array, numbered, ragged_range, starts_of


class Links(NamedTuple):
    """In each link, at most one holds: a tree takes one of some leaves, or a variable one of some
    states. The leaves are all of the tree's that ban those states (Kim et al., 2024).

    Attributes:
        leaves: A sparse matrix with a row for each link, and a column for each leaf.
        start, stop: The range of its states.
    """

    leaves: Any
    start: Array
    stop: Array


def links_of(reach: Reach) -> Links:
    from scipy.sparse import csr_array

    variable, start, stop = reach.banned_variable, reach.start, reach.stop
    is_lowest, is_highest = start == reach.state_starts[variable], ~reach.is_state[stop]
    # Ranges that end a variable on the same side lie within each other. Any other stands alone.
    side = np.where(is_lowest, 0, np.where(is_highest, 1, 2 + start - reach.state_starts[variable]))
    family = (reach.tree[reach.leaf] * len(reach.owner) + variable) * (
        side.max(initial=0) + 1
    ) + side
    order = np.lexsort((stop - start, family))
    family, length = numbered(family[order]), (stop - start)[order]
    link = numbered(family * (length.max(initial=0) + 1) + length)
    rows, entries = ragged_range(link[starts_of(family)][family], link + 1)
    shape, firsts = (link.max(initial=-1) + 1, len(reach.value)), order[starts_of(link)]
    leaves = csr_array((np.ones(len(rows)), (rows, reach.leaf[order][entries])), shape=shape)
    return Links(leaves, start[firsts], stop[firsts])

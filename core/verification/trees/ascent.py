"""Moves one column at a time to its best state, for all questions at once.

What each state of each column would gain follows from the leaves that the row misses by at most
one column (Kantchelian et al., 2016).
"""

from collections.abc import Callable

import numpy as np

from .reach import FULL, Reach
from .segments import Array, argmax_in, covered, numbered, starts_of, totals

MOST_MOVES = 300
LEAST_GAIN = 1e-9
# The questions that have ended are dropped once they are this share of all.
ENDED = 0.3

# Given the variables' states, the questions' values and each state's gain, the merit of each move.
# Only a move whose merit is above 0 is made.
Merits = Callable[[Reach, Array, Array, Array], Array]


def ascend(reach: Reach, states: Array, to_the_top: bool = False, thrift: float = 1.0) -> Array:
    """The states at which each question is clearly answered, or no one move gains.

    Args:
        thrift: The power of a move's cost by which its gain is divided.
    """

    def merits(reach: Reach, states: Array, values: Array, gains: Array) -> Array:
        is_open = to_the_top | (values <= reach.questions.slack)[reach.state_owner]
        extra = (reach.cost - reach.cost[states][reach.variable]).clip(0)
        return np.where(is_open & (gains > LEAST_GAIN), gains / (extra + 0.01) ** thrift, 0)

    return _moved(reach, states, merits)


def shorten(reach: Reach, states: Array) -> Array:
    """Takes back whatever a clear answer doesn't need: whole changes first, and then parts."""

    def merits(reach: Reach, states: Array, values: Array, gains: Array) -> Array:
        now, sizes = np.abs(reach.change[states])[reach.variable], np.abs(reach.change)
        is_clear = gains > (reach.questions.slack - values)[reach.state_owner]
        is_less = (sizes < now) & (reach.swap == 0)
        return np.where(is_clear & is_less, 1 / (1e-3 + sizes / now.clip(1e-300)), 0)

    return _moved(reach, states, merits)


def values_at(reach: Reach, states: Array) -> Array:
    return _values(reach, _misses(reach, states)[1] == 0)


def _moved(reach: Reach, states: Array, merits: Merits) -> Array:
    places, variables = states - reach.state_starts, np.arange(len(states))
    first = reach.state_starts
    for _ in range(MOST_MOVES if len(states) else 0):
        states = reach.state_starts + places[variables]
        merit = merits(reach, states, *_gains(reach, states))
        moves = _valid(reach, states, np.flatnonzero((merit > 0) & reach.is_state))
        if not len(moves):
            break
        owners = reach.state_owner[moves]
        moves = moves[argmax_in(merit[moves], starts_of(owners), numbered(owners))]
        moved = reach.variable[moves]
        places[variables[moved]] = moves - reach.state_starts[moved]
        if len(moves) < (1 - ENDED) * len(reach):
            going = np.bincount(reach.state_owner[moves], minlength=len(reach)) > 0
            variables, reach = variables[going[reach.owner]], reach.only(going)
    return np.asarray(first + places)


def _misses(reach: Reach, states: Array) -> tuple[Array, Array]:
    """The entries that hold the row's state, and by how many columns it misses each leaf."""
    now = states[reach.banned_variable]
    hits = np.flatnonzero((reach.start <= now) & (now < reach.stop))
    return hits, np.bincount(reach.leaf[hits], minlength=len(reach.value))


def _values(reach: Reach, reached: Array) -> Array:
    return reach.offset + totals(reach.leaf_owner[reached], reach.value[reached], len(reach))


def _gains(reach: Reach, states: Array) -> tuple[Array, Array]:
    """Each question's value, and what a move to each state would add to that."""
    hits, misses = _misses(reach, states)
    hits = hits[misses[reach.leaf[hits]] == 1]
    missed = np.full(len(misses), -1)
    missed[reach.leaf[hits]] = reach.banned_variable[hits]
    # A leaf counts in every state of the one column that it misses, but for those that it bans.
    counted = np.flatnonzero(
        (misses == 0)[reach.leaf] | (missed[reach.leaf] == reach.banned_variable)
    )
    worth = reach.value[reach.leaf[counted]]
    lost = covered(reach.start[counted], reach.stop[counted], worth, len(reach.variable))
    return _values(reach, misses == 0), lost[states][reach.variable] - lost


def _valid(reach: Reach, states: Array, moves: Array) -> Array:
    """Those of the moves that keep to the budget, the number of categories and the relations."""
    questions, owners, old = (
        reach.questions,
        reach.state_owner[moves],
        states[reach.variable[moves]],
    )
    fits = np.ones(len(moves), bool)
    for spent, most in ((reach.cost, FULL), (reach.swap, questions.swaps)):
        left = most - totals(reach.owner, spent[states], len(reach))
        fits &= spent[moves] - spent[old] <= left[owners]
    if len(relations := reach.rules.relations):
        left = questions.room - (reach.rows(states) - questions.x) @ relations.T
        steps = (reach.change[moves] - reach.change[old])[:, None]
        fits &= (steps * relations.T[reach.column[reach.variable[moves]]] <= left[owners]).all(1)
    return moves[fits]

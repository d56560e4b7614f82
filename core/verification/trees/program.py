"""One question as a mixed-integer program, which settles it (after Kantchelian et al., 2016).

A binary for each state says that its variable has that state or a later one, and each leaf has a
weight. A column in a relation also gets its change, since any value of its state may be needed.
"""

import time
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from .links import links_of
from .reach import FULL, Reach
from .segments import Array
from .solver import TOLERANCE, solve
from .ties import TIE, Referee

# The solver ends at its first solution, or at one this near to the best.
FIRST, BEST = 1e9, 1e-6
MOST_TURNS = 40
# So that the solver tells a tie from the least sum that is none.
SCALE = 2 * TOLERANCE / (10 * TIE)
# Where the square of a change starts out bounded by its tangents, in budgets.
TANGENTS = np.linspace(-1, 1, 17)


class TreeProgram:
    """Its variables are the states' binaries, the leaves' weights, and then changes and costs.

    Attributes:
        related: The columns that can move and are in a relation.
        spans: The unit of each one's change.
    """

    def __init__(self, reach: Reach) -> None:
        """`reach` has one question."""
        question, rules = reach.questions.at(0), reach.rules  # type: ignore[arg-type]
        self.reach, self.question, self.constraints = reach, question, list[Any]()
        binding = rules.relations[np.isfinite(question.room)].any(0)
        self.related = np.flatnonzero(binding & (question.low < question.high))
        self.spans = np.where(rules.whole, 1, question.high - question.low)[self.related]
        sizes = len(reach.variable), len(reach.value), len(self.related), len(self.related)
        self.parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.lower, self.upper = np.zeros(sum(sizes)), np.ones(sum(sizes))
        self.integral = np.arange(sum(sizes)) < sizes[0]
        self.lower[reach.state_starts], self.upper[np.flatnonzero(~reach.is_state)] = 1, 0
        # From the binaries to whether each state is taken.
        self.taken = (
            csr_array(eye_array(sizes[0]) - eye_array(sizes[0], k=1)) * reach.is_state[:, None]
        )
        self.taken = csr_array(self.taken)
        self._add_trees()
        self._add_budgets()

    def search(self, referee: Referee, deadline: float) -> tuple[bool, Array | None]:
        """Whether no row answers the question, and else one that does, if it was found in time."""
        gap, is_faithful = FIRST, True
        for _ in range(MOST_TURNS):
            impossible, solution = self._solved(referee.bar, gap, deadline)
            if solution is None:
                return impossible and is_faithful, None
            if (row := self._row(solution)) is None:
                continue
            leaves, gap = solution[self.parts[1]] > 0.5, BEST
            if referee.fools(row, value := self.reach.offset[0] + self.reach.value @ leaves):
                return False, row
            is_faithful &= value <= referee.slack
            self._add(None, leaves.sum() - 1, None, leaves[None])
        return False, None

    def maximum(self, seconds: float) -> tuple[bool, Array | None]:
        """Whether the search ended in time, and the highest row, if that clearly exceeds 0."""
        deadline = time.monotonic() + seconds
        for _ in range(MOST_TURNS):
            impossible, solution = self._solved(float(self.question.slack), BEST, deadline)
            if solution is None:
                return impossible, None
            if (row := self._row(solution)) is not None:
                return time.monotonic() < deadline, row
        return False, None

    def _solved(self, bar: float, gap: float, deadline: float) -> tuple[bool, Array | None]:
        if (left := deadline - time.monotonic()) <= 0:
            return False, None
        objective = np.zeros(len(self.lower))
        objective[self.parts[1]] = -SCALE * self.reach.value
        question = {"objective": objective, "constant": SCALE * (bar - self.reach.offset[0])}
        question |= {"integral": self.integral, "bounds": (self.lower, self.upper)}
        return solve(question | {"constraints": self.constraints, "seconds": left, "gap": gap})

    def _row(self, solution: Array) -> Array | None:
        """None if it exceeds the budget after all. The program then learns why."""
        reach, question, related = self.reach, self.question, self.related
        taken = self.taken @ solution[self.parts[0]].round() > 0.5
        states, low, high = np.flatnonzero(taken), question.low.copy(), question.high.copy()
        low[reach.column], high[reach.column] = reach.low[states], reach.high[states]
        row, changes = reach.rows(states)[0], solution[self.parts[2]] * self.spans
        changes = np.where(reach.rules.whole[related], changes.round(), changes)
        changes *= solution[self.parts[3]] > 0.5 if reach.rules.order == 0 else 1
        if ((row - question.x) @ reach.rules.relations.T > question.room).any():
            row[related] = (question.x[related] + changes).clip(low[related], high[related])
        if reach.rules.cost(row - question.x, question.unit, np.arange(len(row))).sum() <= FULL:
            return row
        if reach.cost[states].sum() > FULL:
            self._add(None, len(states) - 1, taken[None] @ self.taken)
        elif reach.rules.order == 2:
            self._add_tangents(changes / question.unit[related])
        return None

    def _add(self, low: Any, high: Any, *blocks: Any) -> None:
        """Rows with a block of coefficients for each part of the variables. None is zero."""
        rows = next(block.shape[0] for block in blocks if block is not None)
        given = zip([*blocks, None, None, None], self.parts, strict=False)
        filled = [
            csr_array((rows, len(part)) if b is None else b, dtype=float) for b, part in given
        ]
        ends = -np.inf if low is None else low, np.inf if high is None else high
        self.constraints.append((hstack(filled, format="csr"), *ends))

    def _add_trees(self) -> None:
        reach, (leaves, start, stop) = self.reach, links_of(self.reach)
        binaries = eye_array(len(reach.variable), format="csr")
        self._add(0, None, self.taken)
        self._add(1, 1, None, eye_array(len(reach.tree_owner), format="csr")[reach.tree].T)
        self._add(None, 1, binaries[start] - binaries[stop], leaves)

    def _add_budgets(self) -> None:
        reach, question, related = self.reach, self.question, self.related
        if reach.swap.any():
            self._add(None, question.swaps, reach.swap[None] @ self.taken)
        # For each related column, the states of its variable if it has one.
        own = reach.column[reach.variable] == related[:, None]
        if len(related):
            self._add_changes(own)
        if reach.rules.order > 2:
            return
        each = np.full((1, len(related)), 1 if reach.rules.order else 1 / question.unit[0])
        self._add(None, FULL, (reach.cost * ~own.any(0))[None] @ self.taken, None, None, each)
        if len(related):
            self._add(None, 0, (own * reach.cost) @ self.taken, None, None, -np.diag(each[0]))
            self._add_costs()

    def _add_changes(self, own: Array) -> None:
        reach, question, related = self.reach, self.question, self.related
        clean, spans, changes = question.x[related], self.spans, self.parts[2]
        self.lower[changes] = (question.low[related] - clean) / spans
        self.upper[changes] = (question.high[related] - clean) / spans
        self.integral[changes], free = reach.rules.whole[related], ~own.any(1)
        for ends, sign in ((reach.low, 1), (reach.high, -1)):
            least = (own * (ends - clean[:, None]) / spans[:, None]) @ self.taken
            self._add(
                None, np.where(free, np.inf, 0), sign * least, None, -sign * np.eye(len(related))
            )
        coefficients = reach.rules.relations[:, related] * spans
        sizes = np.abs(coefficients).max(1).clip(1e-300)
        self._add(None, question.room / sizes, None, None, coefficients / sizes[:, None])

    def _add_costs(self) -> None:
        order, changes, count = self.reach.rules.order, self.parts[2], len(self.related)
        self.upper[self.parts[3]] = FULL if order else 1
        for share in TANGENTS if order == 2 else ():
            self._add_tangents(np.full(count, share))
        for sign, ends in ((1, self.upper[changes]), (-1, self.lower[changes])):
            reach = self.question.unit[self.related] / self.spans if order else sign * ends
            if order < 2:
                self._add(None, 0, None, None, sign * np.eye(count), -np.diag(reach))
        self.integral[self.parts[3]] = order == 0

    def _add_tangents(self, shares: Array) -> None:
        slopes = 2 * shares * self.spans / self.question.unit[self.related]
        self._add(None, shares**2, None, None, np.diag(slopes), -np.eye(len(shares)))

"""Bounds and local search on all questions at once, and then a solver for each that is left."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .ascent import ascend, shorten, values_at
from .branching import branch_and_bound
from .cells import Grid
from .reach import Questions, Reach, Rules, reach_of
from .relaxation import Relaxation
from .segments import Array
from .ties import Referee

if TYPE_CHECKING:
    from .program import TreeProgram

# The steps of the relaxation between two looks at what it has settled.
ROUNDS = (10, 10, 20, 40, 80)
# Questions are taken so many at a time that their arrays stay in the processor's cache.
ENTRIES, CELLS, FIRST_GROUP = 200_000, 4_000_000, 8
# The share of a question's time for branch and bound: in a box, and under a budget or relations,
# where the solver's cuts pay.
BRANCHING = (1.0, 0.5)
# After so many questions in a row that ran out of time, the next ones get this share of it.
PATIENCE, IMPATIENT = 4, 0.1

Judges = Callable[[Array, Array], Array]
"""Given the numbers of questions and a row for each, whether that is valid and fools the model."""


class Verdicts(NamedTuple):
    """For each question: whether a row was `found`, and whether none is left to be found.

    `solved` marks those that the bounds and the local search left open.
    """

    rows: Array
    found: Array
    closed: Array
    solved: Array


@dataclass
class TreeSearch:
    """Searches one ensemble.

    Attributes:
        seconds: The solver's time for each question; 0 leaves it out.
        timeouts: The solver's latest questions in a row that ran out of time.
    """

    grid: Grid
    rules: Rules
    seconds: float
    advance: Callable[[float], None] = lambda _: None
    timeouts: int = 0
    solver_seconds: float = 0.0

    def settle(self, questions: Questions, judge: Judges) -> Verdicts:
        """A row that answers each question, with no needless change, or a proof that none does."""
        verdicts = _unsettled(questions)
        for reach in self._groups(questions, verdicts):
            for one in _singly(self._bounded(reach, verdicts, to_the_top=False)):
                self._solve(one, verdicts, judge)
        return verdicts

    def maximise(self, questions: Questions, rounds: int = len(ROUNDS)) -> Verdicts:
        """Each question's highest row. With no `rounds` of bounds, it is only a local maximum."""
        verdicts = _unsettled(questions)
        for reach in self._groups(questions._replace(constant=questions.constant + 1e30), verdicts):
            relaxation = self._bounded(
                replace(reach, offset=0 * reach.offset), verdicts, True, rounds
            )
            for one in _singly(relaxation):
                closed, row = _program(one).maximum(self._allowed())
                self.timeouts = 0 if closed else self.timeouts + 1
                verdicts.closed[one.reach.ids] = closed
                if row is not None:
                    verdicts.rows[one.reach.ids] = row
        return verdicts

    def _groups(self, questions: Questions, verdicts: Verdicts) -> Iterator[Reach]:
        """The questions that have any choice, in groups of about the same work."""
        done, size, count = 0, FIRST_GROUP, len(questions.x)
        while done < count:
            ids = np.arange(done, min(done + size, count))
            reach = reach_of(self.grid, questions.at(ids), self.rules)
            reach = replace(reach, ids=ids[reach.ids])
            # Where no leaf can change, the model answers as it does on the clean row.
            reach = reach.only(np.bincount(reach.owner, minlength=len(reach)) > 0)
            verdicts.closed[np.setdiff1d(ids, reach.ids)] = True
            if len(reach):
                yield reach
            done, fitting = done + size, ENTRIES * len(ids) // (reach.work + 1)
            size = int(np.clip(fitting, 1, min(8 * size, 1 + CELLS // self.grid.offsets[-1])))
            self.advance(min(1, done / count))

    def _bounded(
        self, reach: Reach, verdicts: Verdicts, to_the_top: bool, rounds: int = len(ROUNDS)
    ) -> Relaxation | None:
        """Returns the relaxation of the questions that stay open."""
        reach, is_open = _climbed(reach, reach.home, verdicts, to_the_top, first=True)
        if not (rounds and is_open.any()):
            return None
        relaxation = Relaxation.of(reach.only(is_open))
        for steps in ROUNDS[:rounds]:
            relaxation = _unproved(relaxation.descended(steps), verdicts, to_the_top)
            if not len(reach := relaxation.reach):
                return None
            raised, is_open = _climbed(reach, relaxation.rounded(), verdicts, to_the_top)
            bound = relaxation.bound + raised.offset - reach.offset
            if not is_open.any():
                return None
            relaxation = replace(relaxation, reach=raised, bound=bound).only(is_open)
        return relaxation

    def _solve(self, one: Relaxation, verdicts: Verdicts, judge: Judges) -> None:
        whole, began, seconds = one.reach, time.monotonic(), self._allowed()
        referee = Referee(whole, lambda row: bool(judge(whole.ids, row[None])[0]))
        share = BRANCHING[len(self.rules.relations) > 0 or self.rules.order <= 2]
        closed, row = branch_and_bound(one, referee, began + share * seconds)
        if not closed and row is None and time.monotonic() < began + seconds:
            closed, row = _program(one).search(referee, began + seconds)
        self.timeouts = 0 if closed or row is not None else self.timeouts + 1
        verdicts.closed[whole.ids], verdicts.solved[whole.ids] = closed, True
        if row is not None:
            verdicts.rows[whole.ids], verdicts.found[whole.ids] = (
                _shortened(whole, row, referee),
                True,
            )
        self.solver_seconds += time.monotonic() - began

    def _allowed(self) -> float:
        if self.timeouts >= 4 * PATIENCE:
            return 0.0
        return self.seconds * (1 if self.timeouts < PATIENCE else IMPATIENT)


def _unsettled(questions: Questions) -> Verdicts:
    return Verdicts(questions.x.copy(), *np.zeros((3, len(questions.x)), bool))


def _climbed(
    reach: Reach, start: Array, verdicts: Verdicts, to_the_top: bool, first: bool = False
) -> tuple[Reach, Array]:
    """Enters what a local search finds. Returns the questions, and which of them stay open.

    Where the top is sought, each question then asks for more than its best row so far.
    """
    states = ascend(reach, start, to_the_top)
    values = values_at(reach, states)
    if to_the_top:
        better = first | (values > 0)
        verdicts.rows[reach.ids[better]] = reach.rows(states)[better]
        return replace(reach, offset=reach.offset - values * better), np.ones(len(reach), bool)
    if (clear := values > reach.questions.slack).any():
        places, found = (states - reach.state_starts)[clear[reach.owner]], reach.only(clear)
        states = found.state_starts + places
        verdicts.rows[found.ids] = found.rows(states if first else shorten(found, states))
        verdicts.found[found.ids] = True
    return reach, ~clear


def _unproved(relaxation: Relaxation, verdicts: Verdicts, to_the_top: bool) -> Relaxation:
    slack = relaxation.reach.questions.slack
    proved = relaxation.bound < (slack if to_the_top else -slack - 1e-9)
    verdicts.closed[relaxation.reach.ids[proved]] = True
    return relaxation.only(~proved)


def _singly(relaxation: Relaxation | None) -> Iterator[Relaxation]:
    """Each open question, from the lowest bound up."""
    if relaxation is not None:
        numbers = np.arange(len(relaxation.reach))
        yield from (relaxation.only(numbers == number) for number in relaxation.bound.argsort())


def _program(one: Relaxation) -> "TreeProgram":
    """Without the leaves that its bound rules out."""
    from .program import TreeProgram  # SciPy's solvers take a while to import.

    below_best, _, bound = one.scores()
    spare = max(0, bound[0] + one.reach.questions.slack[0]) + 1e-9
    return TreeProgram(one.reach.with_leaves(below_best >= -spare))


def _shortened(one: Reach, row: Array, referee: Referee) -> Array:
    """Unless a relation needs other values than the nearest of each state."""
    shorter = one.rows(shorten(one, one.states_of(row[None])))
    is_valid = ((shorter - one.questions.x) @ one.rules.relations.T <= one.questions.room).all()
    return shorter[0] if is_valid and referee.judge(shorter[0]) else row

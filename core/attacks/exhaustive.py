"""Tries all edits where they are few, and random ones where nothing guides a search."""

import sys
from collections.abc import Iterator, Sequence
from itertools import combinations, product

from .base import Attack, require_positive
from .edits import as_choices, open_rows, ranked, score
from .problem import Edits, Problem

# A longer sample gets fewer tries, since each costs more.
USUAL_STEPS = 64
# The share of its tries that a budget gets which only serves a curve.
FOR_A_CURVE = 0.15


class OneEdit(Attack):
    """Every single edit, the most promising first. So under a budget of one it misses nothing.

    Args:
        most: The most for a sample that may have several edits.
    """

    name = "one-edit"

    def __init__(self, most: int = 1000) -> None:
        self.most = most

    def search(self, problem: Problem) -> None:
        region = as_choices(problem, "The search of single edits")
        most = self.most * problem.effort * (1 if problem.thorough else FOR_A_CURVE)
        guided = problem.batch.embed is not None
        if not guided:  # One option shows how much its site matters.
            sites = (enumerate(counts) for counts in region.counts.tolist())
            score(problem, {r: [((s, 1),) for s, n in own if n] for r, own in enumerate(sites)})
        else:
            most *= min(1, USUAL_STEPS / problem.batch.x.shape[1])
        rows, budgets = open_rows(problem), region.budget.tolist()
        found, wanted = ranked(problem, rows, [()] * len(rows), sys.maxsize, guided), {}
        for row, edits in zip(rows, found, strict=True):
            whole = budgets[row] == 1 and problem.thorough
            wanted[row] = [(edit,) for edit in (edits if whole else edits[: int(most)])]
        score(problem, wanted)


class Exhaustive(Attack):
    """Every set of edits within the budget, for each sample that has no more than `most`."""

    def __init__(self, most: int = 500) -> None:
        require_positive(most=most)
        self.most = most

    def search(self, problem: Problem) -> None:
        region, wanted = as_choices(problem, "An exhaustive search"), {}
        spaces = zip(region.counts.tolist(), region.budget.tolist(), strict=True)
        for row, (counts, budget) in enumerate(spaces):
            if size_of(counts, budget) <= self.most * problem.effort:
                wanted[row] = _every_set(counts, budget)
        score(problem, wanted, remember=False)


class RandomEdits(Attack):
    """So many random sets that use the whole budget, for a model that gives only labels."""

    name, decision_based = "random-edits", True

    def __init__(self, queries: int) -> None:
        self.queries = queries

    def search(self, problem: Problem) -> None:
        region = as_choices(problem, "A random search")
        spaces = zip(region.counts.tolist(), region.budget.tolist(), strict=True)
        large = [row for row, space in enumerate(spaces) if size_of(*space) > self.queries]
        score(problem, {row: self._drawn(problem, row) for row in large}, remember=False)

    def _drawn(self, problem: Problem, row: int, together: int = 128) -> Iterator[Edits]:
        for first in range(0, self.queries, together):
            some = problem[problem.rows.new_full((min(together, self.queries - first),), row)]
            region, salt = as_choices(some, ""), some.rows.argsort() + first
            for choices in region.drawn(some.noise.salted(salt), region.budget).tolist():
                yield tuple((site, option) for site, option in enumerate(choices) if option)


def size_of(counts: Sequence[int], budget: int) -> int:
    """How many sets of one to `budget` edits there are."""
    by_size = [1] + [0] * budget
    for count in filter(None, counts):
        by_size[1:] = [
            own + count * fewer for own, fewer in zip(by_size[1:], by_size, strict=False)
        ]
    return sum(by_size[1:])


def _every_set(counts: Sequence[int], budget: int) -> Iterator[Edits]:
    sites = [[(at, k + 1) for k in range(count)] for at, count in enumerate(counts) if count]
    for size in range(1, budget + 1):
        for chosen in combinations(sites, size):
            yield from product(*chosen)

"""Searches the valid rows of a table by queries alone."""

import torch
from torch import Tensor

from ..batch import per_sample
from ..errors import ToughenError
from ..threats.rows import RowRegion
from .base import Attack, require_positive
from .objectives import margin
from .problem import Problem, repeated

# Each round tries so many rows for a sample. A run ends after so many rounds without a gain.
WIDTH, PATIENCE = 32, 6
STEP_SIZES = (0.1, 0.25, 0.5, 1.0, 2.0)
MOST_ELEMENTS = 2**21


class RowSearch(Attack):
    """Measures what each column gains alone, combines the best, and then changes a few at random.

    A change that loses nothing is kept, so the search crosses flat scores, and works on labels.
    A run that stalls starts again from a random corner.

    Args:
        queries: For each sample.
    """

    name, decision_based = "row-search", True

    def __init__(self, queries: int = 3000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def search(self, problem: Problem) -> None:
        columns = _region(problem).x.shape[1]
        size = max(1, MOST_ELEMENTS // (WIDTH * columns))
        for rows in torch.arange(len(problem), device=problem.rows.device).split(size):
            self._search(problem[rows])

    def _search(self, problem: Problem) -> None:
        assert problem.best is not None
        delta, spent = problem.best.delta[problem.rows], 0
        if 4 * int(_region(problem).movable_columns.any(0).sum()) < self.queries:
            spent = _by_columns(problem)
        delta = problem.best.delta[problem.rows]
        value = margin(problem.logits(delta), problem.batch.y)
        stalled, width = torch.zeros_like(problem.rows), min(WIDTH, max(1, self.queries // 16))
        for turn in range((self.queries - spent - 1) // width):
            problem, (delta, value, stalled) = problem.prune(delta, value, stalled)
            if not len(problem):
                return
            copies, _ = repeated(problem.fork(turn), width)
            fresh = stalled >= PATIENCE
            tried = _changed(copies, delta.repeat(width, 1), fresh.repeat(width))
            scores = margin(copies.logits(tried), copies.batch.y).view(width, -1)
            best, which = scores.nan_to_num(torch.inf).max(0)
            chosen = tried.view(width, *delta.shape)[which, torch.arange(len(delta))]
            kept = fresh | (best >= value)
            stalled = (stalled + 1) * ~(fresh | (best > value + 1e-3 * value.abs()))
            delta, value = chosen.where(kept[:, None], delta), best.where(kept, value)


def _region(problem: Problem) -> RowRegion:
    if not isinstance(problem.region, RowRegion):
        raise ToughenError("The row search needs the rows of a table; use Square on a ball.")
    return problem.region


def _by_columns(problem: Problem) -> int:
    """Moves each column to both of its ends, and then along those slopes. Returns the queries."""
    region, y = _region(problem), problem.batch.y
    columns = (region.movable_columns & ~region.rules.category).any(0).nonzero()[:, 0]
    clean, slopes = margin(problem.clean_logits(), y), torch.zeros_like(region.x)
    for some in columns.split(WIDTH // 2) if len(columns) else ():
        copies, which = repeated(problem, 2 * len(some))
        own, at = _region(copies), some[which // 2, None]
        ends = own.ends[0].where(per_sample(which % 2 == 0, own.x), own.ends[1]) - own.x
        moves = own.project(torch.zeros_like(ends).scatter(1, at, ends.gather(1, at)))
        gains = margin(copies.logits(moves), copies.batch.y).view(len(some), 2, -1) - clean
        lengths = (own.apply(moves) - own.x).gather(1, at).view_as(gains)
        gain, side = gains.nan_to_num(0, 0, 0).max(1, keepdim=True)
        slope = (gain.relu() / lengths.gather(1, side)).nan_to_num(0, 0, 0)
        slopes[:, some] = slope[:, 0].T.to(slopes.dtype)
    problem.logits(delta := region.extreme(slopes))
    for size in STEP_SIZES:
        problem.logits(region.step(delta, slopes, size))
    return 2 * len(columns) + 1 + len(STEP_SIZES)


def _changed(problem: Problem, delta: Tensor, fresh: Tensor) -> Tensor:
    """A few columns go to an end, back, or somewhere between. A `fresh` row changes all."""
    region, noise = _region(problem), problem.noise
    low, high = (end - region.x for end in region.ends)
    free = region.movable_columns & ~region.rules.category
    kind, count, reach = noise.fork("row").uniform(delta, (3,))[:, :, None].unbind(1)
    draws = noise.fork("columns").uniform(delta) * free
    chosen = (draws == draws.amax(1, True)) | (draws > 1 - 4 * count**3 / free.sum(1, True))
    # The first digits of a draw choose the column, and later ones its way and its value.
    way, share = (draws * 64).frac(), (draws * 4096).frac()
    end = low.where(way < 0.5, high) * share.where((way * 4).frac() < 0.4, 1)
    stepped = (delta + reach**2 * end).clamp(low, high)
    stepped = stepped.where(
        ~region.rules.whole, delta + end.sign() * (stepped - delta).abs().ceil()
    )
    values = stepped.where(kind < 0.4, end) * ((way * 16).frac() > 0.15)
    moved = values.where(chosen & free, delta)
    moved = region.project(
        (low.where(way < 0.5, high) * share.sqrt() * free).where(fresh[:, None], moved)
    )
    if not (region.movable_columns & region.rules.category).any():
        return moved
    is_swapped = fresh[:, None] | (kind > 0.7) | ~free.any(1, True)
    start = delta.where((kind > 0.8) & ~fresh[:, None], moved)
    return region.swapped(start, noise.fork("swap")).where(is_swapped, moved)

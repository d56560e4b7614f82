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
WIDTH, PATIENCE = 32, 12
# A sample is done once so many further runs have ended at its best, within this share of the gain.
REPEATS, SAME = 3, 0.01
STEP_SIZES = (0.1, 0.25, 0.5, 1.0, 2.0)
HOPE = 0.5
# A small region gets so many queries for each of its rows.
TRIES_A_ROW = 20
MOST_ELEMENTS = 2**19


class RowSearch(Attack):
    """Measures what each column gains alone, combines the best, and then changes a few at random.

    A change that loses nothing is kept, so the search crosses flat scores, and works on labels.
    A run that stalls starts again from a random corner, until several have found the same top.

    Args:
        queries: For each sample.
        after_ascent: Whether it follows a gradient attack. It then spends most of the queries on
            the samples which that has brought near to the boundary, and fewer on a curve.
    """

    name, decision_based = "row-search", True

    def __init__(self, queries: int = 3000, *, after_ascent: bool = False) -> None:
        require_positive(queries=queries)
        self.queries, self.after_ascent = queries, after_ascent

    def search(self, problem: Problem) -> None:
        columns = _region(problem).x.shape[1]
        size = max(1, MOST_ELEMENTS // (WIDTH * columns))
        for rows in torch.arange(len(problem), device=problem.rows.device).split(size):
            self._search(problem[rows])

    def _search(self, problem: Problem) -> None:
        assert problem.best is not None
        queries, spent = self.queries // (4 if self.after_ascent and not problem.thorough else 1), 0
        queries = int(min(queries, TRIES_A_ROW * _valid_rows(_region(problem))))
        if 4 * int(_region(problem).movable_columns.any(0).sum()) < queries:
            spent = _by_columns(problem)
        delta = problem.best.delta[problem.rows]
        value = margin(problem.logits(delta), problem.batch.y)
        width = min(WIDTH, max(1, queries // 16))
        # The rounds without a gain, the best end of a run, and how many runs have ended there.
        stalled, top, repeats = (torch.zeros_like(value) + start for start in (0, -torch.inf, 0))
        state = [
            delta,
            value,
            margin(problem.clean_logits(), problem.batch.y),
            stalled,
            top,
            repeats,
        ]
        for turn in range(turns := (queries - spent - 1) // width):
            going = state[-1] < REPEATS
            if self.after_ascent and turn == turns // 5:
                going &= _is_near(problem)
            problem, state = problem[rows := going.nonzero()[:, 0]], [own[rows] for own in state]
            problem, (delta, value, clean, stalled, top, repeats) = problem.prune(*state)
            if not len(problem):
                return
            fresh, close = stalled >= PATIENCE, SAME * (value - clean)
            repeats = (repeats + (fresh & ((value - top).abs() < close))) * ~(
                fresh & (value > top + close)
            )
            top = top.maximum(value).where(fresh, top)
            copies, _ = repeated(problem.fork(turn), width)
            tried = _changed(copies, delta.repeat(width, 1), fresh.repeat(width))
            scores = margin(copies.logits(tried), copies.batch.y).view(width, -1)
            best, which = scores.nan_to_num(torch.inf).max(0)
            chosen = tried.view(width, *delta.shape)[which, torch.arange(len(delta))]
            kept = fresh | (best >= value)
            stalled = (stalled + 1) * ~(fresh | (best > value + 1e-3 * value.abs()))
            delta, value = chosen.where(kept[:, None], delta), best.where(kept, value)
            state = [delta, value, clean, stalled, top, repeats]


def _region(problem: Problem) -> RowRegion:
    if not isinstance(problem.region, RowRegion):
        raise ToughenError("The row search needs the rows of a table; use Square on a ball.")
    return problem.region


def _valid_rows(region: RowRegion) -> float:
    """At most how many there are for any sample."""
    rules, spans = region.rules, (region.ends[1] - region.ends[0]).double()
    choices = (
        (1 + spans).where(rules.whole | (spans == 0), torch.inf).masked_fill(rules.category, 1)
    )
    swaps = (1 + (spans * rules.category).sum(1)) ** region.swaps
    return float((choices.prod(1) * swaps).max())


def _is_near(problem: Problem) -> Tensor:
    """The rows that would break if they gained `HOPE` more of what they have, or gained nothing."""
    assert problem.best is not None
    best = problem.best.score[problem.rows]
    gain = best - margin(problem.clean_logits(), problem.batch.y)
    return (best + HOPE * gain >= 0) | (gain <= 0)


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

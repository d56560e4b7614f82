"""Scores sets of edits for the attacks on a discrete threat, and remembers what it has scored."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse, islice

import torch
from torch import Tensor

from ..errors import ToughenError
from ..threats.discrete import Choices
from .objectives import log_odds
from .problem import Edits, Problem

# The most inputs in one round, after which the samples that broke leave.
ROUND, PROBED = 256, 64


def as_choices(problem: Problem, attack: str) -> Choices:
    if not isinstance(problem.region, Choices):
        raise ToughenError(f"{attack} needs a threat that edits words, such as synonyms or typos.")
    return problem.region


def scored(problem: Problem, row: int) -> dict[Edits, float]:
    return problem.cache.edit_scores[int(problem.rows[row])]


def open_rows(problem: Problem) -> list[int]:
    return (~problem.settled()).nonzero()[:, 0].tolist()


def as_delta(problem: Problem, sets: Sequence[Edits]) -> Tensor:
    delta = torch.zeros(len(sets), problem.region.x.shape[1], dtype=torch.long)
    if made := [(row, *edit) for row, edits in enumerate(sets) for edit in edits]:
        rows, sites, options = torch.tensor(made).T
        delta[rows, sites] = options
    return delta.to(problem.rows.device)


def score(problem: Problem, wanted: Mapping[int, Iterable[Edits]], remember: bool = True) -> None:
    """Each row's sets in their order, until it breaks. The first go in small rounds."""
    assert problem.best is not None
    known, each = {row: scored(problem, row) for row in wanted}, 1
    queues = {row: filterfalse(known[row].__contains__, sets) for row, sets in wanted.items()}
    while queues := {row: queues[row] for row in open_rows(problem) if row in queues}:
        each = min(each, math.ceil(ROUND / len(queues)))
        pairs = [(row, edits) for row, queue in queues.items() for edits in islice(queue, each)]
        if not pairs:
            return
        rows, sets = zip(*pairs, strict=True)
        some = problem[problem.rows.new_tensor(rows)]
        scores = problem.best.rank(some.logits(as_delta(problem, sets)), some.batch.y)
        for row, edits, value in zip(rows, sets, scores.nan_to_num().tolist(), strict=True):
            if remember:
                known[row][edits] = value
        queues, each = {row: queues[row] for row in rows}, 2 * each


def ranked(
    problem: Problem, rows: Sequence[int], sets: Sequence[Edits], most: int, gradient: bool
) -> list[list[tuple[int, int]]]:
    """For each row after its edits, the `most` promising further ones, from the best down.

    Promise is what the gradient there foretells, or else what each edit did when made alone.
    """
    found = []
    for first in range(0, len(rows), PROBED):
        some = problem[problem.rows.new_tensor(rows[first : first + PROBED])]
        region, delta = as_choices(some, ""), as_delta(problem, sets[first : first + PROBED])
        if gradient:
            promise = region.gains(delta, some.probe(delta, log_odds).gradient)
        else:
            promise = _measured(some, region)
        best = promise.masked_fill(delta[..., None] > 0, -torch.inf).flatten(1)
        values, places = (part[:, :most] for part in best.sort(dim=1, descending=True, stable=True))
        for own, count in zip(places.tolist(), (values > -torch.inf).sum(1).tolist(), strict=True):
            pairs = (divmod(place, promise.shape[2]) for place in own[:count])
            found.append([(site, option + 1) for site, option in pairs])
    return found


def extended(edits: Edits, edit: tuple[int, int]) -> Edits:
    return tuple(sorted((*edits, edit)))


def _measured(problem: Problem, region: Choices) -> Tensor:
    """An edit that hasn't been tried is taken to be as good as the others at its site."""
    counts = region.counts.cpu()
    values = torch.full((*counts.shape, max(1, int(counts.max()))), torch.nan)
    for row in range(len(problem)):
        if singles := [(*k[0], v) for k, v in scored(problem, row).items() if len(k) == 1]:
            sites, options, scores = zip(*singles, strict=True)
            values[row, list(sites), torch.tensor(options) - 1] = torch.tensor(scores)
    values = values.where(~values.isnan(), values.nanmean(2, keepdim=True)).nan_to_num(-1e30)
    values = values.masked_fill(torch.arange(values.shape[2]) >= counts[..., None], -torch.inf)
    return values.to(problem.rows.device)

"""The rectangular occlusion attack (Wu et al., 2019)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ..batch import per_sample
from ..errors import ToughenError, require_choice
from ..threats.rectangles import Rectangles
from .base import Attack, require_positive
from .objectives import log_odds, margin, rivals, targeted_margin
from .pgd import PGD
from .problem import Problem


class ROA(Attack):
    """Finds where a grey rectangle does most harm, and ascends from there within it.

    Args:
        step_size: As a share of the range of values; by default 2.5 / steps.
        placement: "grid" tries a grey rectangle all over a grid, and "gradient" only at the
            `candidates` of greatest Σg². "random" doesn't search, as in Lo & Patel (2022).
        restarts: How many of the best places to ascend from.
        grid: The grid's points along each side.
    """

    def __init__(
        self,
        steps: int = 30,
        step_size: float | None = None,
        *,
        placement: Literal["gradient", "grid", "random"] = "gradient",
        restarts: int = 1,
        candidates: int = 10,
        grid: int = 13,
    ) -> None:
        require_positive(restarts=restarts, candidates=candidates, grid=grid)
        require_choice("placement", placement, "gradient", "grid", "random")
        self.ascent, self.placement, self.restarts = PGD(steps, step_size), placement, restarts
        self.candidates, self.grid = candidates, grid

    @property
    def name(self) -> str:
        return f"roa-{self.placement}-{self.ascent.steps}"

    def search(self, problem: Problem) -> None:
        places = self._places(problem)
        if self.placement != "random":
            tried = map(_rectangles(problem).filled, places.unbind(-1))
            harm = [log_odds(problem.logits(delta), problem.batch.y) for delta in tried]
            places = _ranked(places, torch.stack(harm, 1))
        self._ascend_from(problem, places)

    def _ascend_from(self, problem: Problem, places: Tensor) -> None:
        for restart in range(min(self.restarts, places.shape[-1])):
            problem, (places,) = problem.prune(places)
            if not len(problem):
                return
            self.ascent.finish(problem, _rectangles(problem).filled(places[..., restart]))

    def _places(self, problem: Problem) -> Tensor:
        """The corners to try, along the last axis."""
        region, noise = _rectangles(problem), problem.noise
        if self.placement == "random":
            return torch.stack([region.anywhere(noise.fork(n)) for n in range(self.restarts)], -1)
        spaced = partial(torch.linspace, device=region.x.device)
        rows, columns = (spaced(0, n - 1, min(n, self.grid)).round().long() for n in region.corners)
        grid = (rows[:, None] * region.corners[1] + columns).flatten()
        if self.placement == "grid":
            return grid.expand(*region.anywhere(noise).shape, -1)
        gradient = problem.probe(torch.zeros_like(region.x), log_odds).gradient
        energy = region.totals((gradient * region.reach).square())[..., grid]
        return grid[energy.topk(min(self.candidates, len(grid))).indices]


class TargetedROA(Attack):
    """For each of the likeliest wrong classes, starts from a linear model's worst rectangle.

    Grey shows little of what a place is worth, and a grid misses the best one.
    """

    def __init__(self, steps: int = 10, *, targets: int = 3) -> None:
        require_positive(targets=targets)
        self.ascent, self.targets = PGD(steps, objective=targeted_margin), targets

    @property
    def name(self) -> str:
        return f"roa-targeted-{self.ascent.steps}"

    def search(self, problem: Problem) -> None:
        classes = rivals(problem.clean_logits(), problem.batch.y)[:, : self.targets]
        for rank in range(classes.shape[1]):
            problem, (classes,) = problem.prune(classes)
            if not len(problem):
                return
            aimed, region = problem.targeting(classes[:, rank]), _rectangles(problem)
            gradient = aimed.probe(torch.zeros_like(region.x), targeted_margin).gradient
            self.ascent.finish(aimed, region.extreme(gradient))


class SiftedROA(ROA):
    """Ascends a little at every place on a grid, and longer at ever fewer of the best.

    Args:
        rounds: Each round's steps, and how many places it passes on.
    """

    def __init__(
        self,
        steps: int = 20,
        *,
        rounds: Sequence[tuple[int, int]] = ((1, 24), (4, 4)),
        grid: int = 13,
    ) -> None:
        super().__init__(steps, placement="grid", restarts=rounds[-1][1], grid=grid)
        self.rounds = rounds

    @property
    def name(self) -> str:
        return f"roa-sifted-{self.ascent.steps}"

    def search(self, problem: Problem) -> None:
        places = self._places(problem)
        for steps, kept in self.rounds:
            size = min(1, 1.5 / steps)
            harm = problem.batch.x.new_zeros(len(problem), places.shape[-1])
            for at in range(places.shape[-1]):
                problem, (places, harm) = problem.prune(places, harm)
                if not len(problem):
                    return
                region = _rectangles(problem)
                delta = region.filled(places[..., at])
                for _ in range(steps):
                    delta = region.step(delta, problem.probe(delta, log_odds).gradient, size)
                harm[:, at] = margin(problem.logits(delta), problem.batch.y)
            places = _ranked(places, harm)[..., :kept]
        self._ascend_from(problem, places)


class RandomRectangles(Attack):
    """Needs no gradient: tries plain rectangles anywhere, then repaints parts of the best one."""

    name = "roa-random-search"

    def __init__(self, queries: int = 1000) -> None:
        require_positive(queries=queries)
        self.queries = queries

    def search(self, problem: Problem) -> None:
        region = _rectangles(problem)
        corner, delta = region.anywhere(problem.noise), torch.zeros_like(region.x)
        best = delta.new_full((len(problem),), -torch.inf)
        for query in range(self.queries):
            problem, (corner, delta, best) = problem.prune(corner, delta, best)
            if not len(problem):
                return
            region, noise = _rectangles(problem), problem.noise.fork(query)
            x, placing = region.x, 3 * query < self.queries
            shade = noise.fork("shade").uniform(x, (*x.shape[1:-2], 1, 1)).round()
            place = region.anywhere(noise) if placing else corner
            tried = region.filled(place, shade)
            if not placing:
                share = 0.6 * (1.2 - query / self.queries)
                rows = noise.fork("rows").uniform(x, (*corner.shape[1:], x.shape[-2], 1))
                columns = noise.fork("columns").uniform(x, (*corner.shape[1:], 1, x.shape[-1]))
                tried = torch.where((rows < share) & (columns < share), tried, delta)
            score = margin(problem.logits(tried), problem.batch.y)
            better = score > best
            corner = torch.where(per_sample(better, place), place, corner)
            delta = torch.where(per_sample(better, tried), tried, delta)
            best = torch.where(better, score, best)


def _ranked(places: Tensor, harm: Tensor) -> Tensor:
    order = harm.argsort(dim=1, descending=True, stable=True)
    return places.take_along_dim(order.view(len(order), *[1] * (places.ndim - 2), -1), -1)


def _rectangles(problem: Problem) -> Rectangles:
    if not isinstance(problem.region, Rectangles):
        raise ToughenError("ROA needs the threat Rectangle; for any other, use PGD or APGD.")
    return problem.region

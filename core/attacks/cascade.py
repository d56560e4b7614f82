"""The attacks of the suite `fast`, which spend passes only where a verdict can still change."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..batch import Batch
from .base import PRUNE_EVERY, Attack, require_positive
from .objectives import rivals, targeted_margin
from .pgd import PGD
from .problem import Problem


class Opening(PGD):
    """Three long steps on cross-entropy, which break most of the samples that can be broken."""

    def __init__(self) -> None:
        super().__init__(3, 1.0)

    def search(self, problem: Problem) -> None:
        super().search(problem.roughly())


class Round(NamedTuple):
    """A run of ascent, and who goes on after it.

    A pair of sample and class goes on if its best margin would pass zero after adding `promised`
    times what its last gradient still promises, and `gained` times what it has gained so far.
    On validation images, long attacks typically went on to find 0.9 times the promise.
    """

    steps: int
    first_step: float
    promised: float
    gained: float
    exact: bool = False
    restart: bool = False


ROUNDS = (
    Round(1, 0, promised=2.0, gained=0.06),
    Round(3, 1.0, promised=2.0, gained=0.04),
    Round(8, 2.0, promised=1.5, gained=0.025),
    Round(20, 2.0, promised=1.0, gained=0.01, exact=True, restart=True),
    Round(40, 1.0, promised=0, gained=0, exact=True),
)

# A class is followed if this many times the linear estimate of its gain would make it the answer.
LINEAR_SLACK = 1.4
MOMENTUM = 0.5
MOST_ELEMENTS = 2**23


class Cascade(Attack):
    """Climbs the margin of every class that lies near the boundary, in ever longer rounds.

    One gradient for each wrong class tells which are near. After each round, the gradient bounds
    what a concave margin could still gain (the Frank-Wolfe gap), and pairs that would fall well
    short are dropped. That bound grows with a model's roughness, so rougher models are searched
    for longer. On a linear model the first point is already the worst case.

    Args:
        classes: How many of the likeliest wrong classes to consider.
    """

    def __init__(self, classes: int = 32) -> None:
        require_positive(classes=classes)
        self.classes = classes

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        left_out = classes - 1 - self.classes
        return [f"each sample's {left_out} least likely classes weren't tried"] * (left_out > 0)

    def search(self, problem: Problem) -> None:
        for pairs, delta, clean in self._near_pairs(problem):
            _follow(pairs, delta, clean)

    def _near_pairs(self, problem: Problem) -> Iterator[tuple[Problem, Tensor, Tensor]]:
        """Pairs worth following, with their first points and clean margins, in bounded waves."""
        wave: list[tuple[Tensor, ...]] = []
        size = max(1, MOST_ELEMENTS // (self.classes * problem.region.x[0].numel()))
        parts = torch.arange(len(problem), device=problem.rows.device).split(size)
        for part in parts:
            rows, *rest = self._screen(problem[part].roughly())
            wave.append((part[rows], *rest))
            if part is parts[-1] or sum(found[2].numel() for found in wave) > MOST_ELEMENTS // 2:
                rows, targets, delta, clean = map(torch.cat, zip(*wave, strict=True))
                wave = []
                yield problem[rows].targeting(targets), delta, clean

    def _screen(self, problem: Problem) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each pair worth following: its row, class, first point and clean margin."""
        region, y = problem.region, problem.batch.y
        targets = rivals(problem.clean_logits(), y)[:, : self.classes].T
        goals = [torch.stack([y, target], dim=1) for target in targets]
        probes = problem.oracle.probes(problem.batch, targeted_margin, goals)
        clean = torch.stack([probe.value for probe in probes])
        points = torch.stack([region.extreme(probe.gradient) for probe in probes])
        gains = torch.stack([_dot(p.gradient, at) for p, at in zip(probes, points, strict=True)])

        # Where earlier attacks gained more than the gradients foretell, expect that of every class.
        surprise = (problem.best_so_far() - clean[0]) / gains.amax(0).clamp_min(1e-30)
        reach = clean + LINEAR_SLACK * surprise.nan_to_num().clamp(1, 1e6) * gains
        near = (reach >= 0) | (reach == reach.amax(0))
        ranks, rows = near.nonzero().T
        return rows, targets[ranks, rows], points[ranks, rows], clean[ranks, rows]


def _follow(pairs: Problem, delta: Tensor, clean: Tensor) -> None:
    best = torch.full_like(clean, -torch.inf)
    gradient = torch.zeros_like(delta)
    for number, stage in enumerate(ROUNDS):
        if stage.restart:
            twice = torch.arange(len(pairs), device=delta.device).repeat(2)
            delta = torch.cat([delta, pairs.region.start(pairs.noise.fork(number))])
            gradient = torch.cat([gradient, torch.zeros_like(gradient)])
            pairs, clean, best = pairs[twice], clean[twice], best[twice]
        pairs, (delta, gradient, best, clean) = _climb(pairs, stage, delta, gradient, best, clean)
        if not len(pairs):
            return
        promised = _dot(gradient, pairs.region.extreme(gradient) - delta).clamp_min(0)
        hope = best + stage.promised * promised + stage.gained * (best - clean).abs()
        keep = (hope >= 0).nonzero()[:, 0]
        pairs = pairs[keep]
        delta, gradient, best, clean = (values[keep] for values in (delta, gradient, best, clean))


def _climb(
    pairs: Problem, stage: Round, delta: Tensor, gradient: Tensor, best: Tensor, clean: Tensor
) -> tuple[Problem, list[Tensor]]:
    """Ascend with momentum and a step that falls to zero. Ends on each pair's last point."""
    velocity = gradient
    for step in range(stage.steps):
        if step % PRUNE_EVERY == 0:
            pairs, (delta, velocity, best, clean) = pairs.prune(delta, velocity, best, clean)
            if not len(pairs):
                return pairs, [delta, velocity, best, clean]
        region = pairs.region
        if stage.first_step:
            size = stage.first_step * (1 - step / stage.steps) ** 1.5
            delta = region.project(delta + size * region.direction(region.movable(delta, velocity)))
        value, gradient, _ = (pairs if stage.exact else pairs.roughly()).probe(
            delta, targeted_margin
        )
        best, velocity = torch.maximum(best, value), gradient.add(velocity, alpha=MOMENTUM)
    return pairs.prune(delta, gradient, best, clean)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)

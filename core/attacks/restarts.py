"""Searches that differ from each other as much as they can, since each finds other peaks."""

import torch
from torch import Tensor

from ..batch import per_sample
from ..frequency.spectra import take
from ..runtime.rng import Noise
from ..threats.regions import LInfBall
from .base import PRUNE_EVERY
from .objectives import targeted_margin
from .problem import Problem
from .widening import widened
from .windows import extent_dims

# Each run's start, first step as a share of the budget, and momentum. A pair takes them in turn.
RUNS = (
    ("blocks", 2.0, 0.5),
    ("outputs", 2.0, 0.0),
    ("corner", 0.5, 0.5),
    ("best", 0.4, 0.5),
    ("blocks", 1.0, 0.8),
    ("inside", 2.0, 0.0),
    ("outputs", 1.0, 0.5),
    ("corner", 2.0, 0.8),
    ("blocks", 0.5, 0.0),
)
STEPS = 20
# The first step and the momentum with which a run goes on near the boundary.
POLISH = (0.4, 0.5)
BLOCKS = (4, 8, 2, 16, 3, 64)


def restart(problem: Problem, turns: Tensor, near: Tensor) -> Tensor:
    """One targeted ascent for each row, of the kind that its turn picks. Returns the best margins.

    Args:
        near: A row that comes this near to the boundary goes on with short steps.
    """
    kinds, x = turns % len(RUNS), problem.region.x
    size, momentum = x.new_tensor([run[1:] for run in RUNS])[kinds].T
    delta = torch.zeros_like(x)
    for name in dict.fromkeys(run[0] for run in RUNS):
        of_kind = torch.tensor([run[0] == name for run in RUNS], device=x.device)[kinds]
        if len(rows := of_kind.nonzero()[:, 0]):
            delta[rows] = _start(problem[rows], name, turns[rows])
    delta = widened(problem.low_precision(), delta, targeted_margin, STEPS // 2)
    best, delta = _ascend(problem.low_precision(), delta, size, momentum)
    if len(rows := (best + near > 0).nonzero()[:, 0]):
        size, momentum = (torch.full_like(size[rows], value) for value in POLISH)
        best[rows] = _ascend(problem[rows], delta[rows], size, momentum, turns[rows] % 2 == 1)[0]
    return best


def _ascend(
    problem: Problem, delta: Tensor, size: Tensor, momentum: Tensor, graded: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The best margins, and the perturbations that gave them.

    Args:
        graded: The rows whose L∞ steps follow the gradient's size, since signs stall on a ridge.
    """
    best, kept = torch.full_like(size, -torch.inf), delta.clone()
    rows, velocity = torch.arange(len(delta), device=delta.device), torch.zeros_like(delta)
    for step in range(STEPS):
        value, gradient, _ = problem.probe(delta, targeted_margin)
        kept[rows] = delta.where(per_sample(value > best[rows], delta), kept[rows])
        best[rows] = best[rows].maximum(value.to(best.dtype))
        velocity = gradient + per_sample(momentum[rows], delta) * velocity
        stride, region = per_sample(size[rows] * (1 - step / STEPS) ** 2, delta), problem.region
        if graded is not None and isinstance(region, LInfBall):
            slopes = velocity.abs() * region.eps
            mean = per_sample(slopes.flatten(1).mean(1), delta).clamp_min(1e-30)
            stride = stride * torch.where(per_sample(graded[rows], delta), slopes / mean, 1)
        delta = region.ascend(delta, region.movable(delta, velocity), stride)
        if step % PRUNE_EVERY == 0:
            problem, (rows, delta, velocity) = problem.prune(rows, delta, velocity)
            if not len(problem):
                break
    return best, kept


def _start(problem: Problem, name: str, turns: Tensor) -> Tensor:
    region, noise = problem.region, problem.noise
    if name == "best" and problem.best is not None:
        return problem.best.delta[problem.rows]
    if name in ("blocks", "corner"):
        draws = _blocky(problem, noise, turns) if name == "blocks" else noise.normal(region.x)
        return region.extreme(draws)
    delta = region.start(noise)
    if name == "outputs":
        # Output diversified initialisation (Tashiro et al., 2020).
        weights = 2 * noise.fork("outputs").uniform(delta, problem.clean_logits().shape[1:]) - 1
        for _ in range(2):
            oracle, batch = problem.low_precision().oracle, problem.perturbed(delta)
            delta = region.step(delta, oracle.probe(batch, _weighted, weights).gradient, 1.0)
    return delta


def _weighted(logits: Tensor, weights: Tensor) -> Tensor:
    return (logits.nan_to_num(0, 0, 0) * weights).sum(1)


def _blocky(problem: Problem, noise: Noise, turns: Tensor) -> Tensor:
    """Normal draws that are constant within blocks, whose side each row's turn picks."""
    draws = noise.normal(problem.region.x)
    side = turns.new_tensor(BLOCKS)[turns // 2 % len(BLOCKS), None]
    for dim in extent_dims(problem.batch):
        draws = take(draws, dim, torch.arange(draws.shape[dim], device=side.device) // side * side)
    return draws

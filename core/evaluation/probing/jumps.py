"""Finds jumps in a model's output, anywhere within the budget.

A line across the budget is halved again and again. A continuous output changes ever less over what
is left, whatever its kinks. So a change that remains is a jump, and no well-behaved model has one.
"""

from collections.abc import Callable
from itertools import cycle

import torch
from torch import Tensor

from ...attacks.objectives import log_odds
from ...attacks.oracle import Probe
from ...attacks.problem import Problem
from ...batch import Batch, per_sample
from ...threats.regions import dot
from .flow import Flow

HALVINGS = 16
# A line is let go once its gradient explains all but this share of the change along it.
EXPLAINED = 2e-3


def has_jumps(lines: Problem, ends: Tensor, follow: Callable[[Batch], Flow] | None) -> bool:
    """Whether the output jumps between the clean inputs and the perturbations `ends`.

    Args:
        follow: For a model with discrete steps, so that the search can go where they flip.
    """
    return _by_gradient(lines, ends) or (follow is not None and _by_flips(lines, ends, follow))


def _by_gradient(lines: Problem, ends: Tensor) -> bool:
    """Keeps the half in which the gradient explains less."""
    low, high = torch.zeros_like(ends), ends
    first, last = _probe(lines, low), _probe(lines, high)
    scale = (last.value - first.value).abs().maximum(dot(first.gradient, ends).abs())
    for _ in range(HALVINGS):
        keep = (_unexplained(first, last, high - low) > EXPLAINED * scale).nonzero()[:, 0]
        if not len(keep):
            return False
        lines, low, high, scale = lines[keep], low[keep], high[keep], scale[keep]
        first, last = (Probe(*(part[keep] for part in probe)) for probe in (first, last))
        middle = _probe(lines, centre := (low + high) / 2)
        left = _unexplained(first, middle, centre - low) > _unexplained(middle, last, high - centre)
        low, high = _choose(left, low, centre), _choose(left, centre, high)
        first = Probe(*(_choose(left, *pair) for pair in zip(first, middle, strict=True)))
        last = Probe(*(_choose(left, *pair) for pair in zip(middle, last, strict=True)))
    return _jumps(lines, low, high, scale)


def _by_flips(lines: Problem, ends: Tensor, follow: Callable[[Batch], Flow]) -> bool:
    """Keeps the half in which one step decides otherwise. The lines take the steps in turn."""

    def flipped(line: Problem, clean: Flow, delta: Tensor) -> list[int]:
        pairs = enumerate(zip(clean.steps, follow(line.perturbed(delta)).steps, strict=False))
        return [at for at, (ours, theirs) in pairs if not ours.decision.equal(theirs.decision)]

    for row, turn in zip(range(len(lines)), cycle((0, -1, 1, -2)), strict=False):
        line, high = lines[torch.tensor([row], device=ends.device)], ends[row : row + 1]
        clean, low = follow(line.batch), torch.zeros_like(high)
        if not (steps := flipped(line, clean, high)):
            continue
        scale = (_probe(line, high).value - _probe(line, low).value).abs()
        for _ in range(HALVINGS):
            centre = (low + high) / 2
            past = steps[turn % len(steps)] in flipped(line, clean, centre)
            low, high = (low, centre) if past else (centre, high)
        if _jumps(line, low, high, scale):
            return True
    return False


def _jumps(lines: Problem, low: Tensor, high: Tensor, scale: Tensor) -> bool:
    first, last = _probe(lines, low), _probe(lines, high)
    move = (lines.region.apply(high) - lines.region.apply(low)).abs()
    sloped = dot(first.gradient.abs().maximum(last.gradient.abs()), move)
    largest = first.logits.gather(1, lines.batch.y[:, None])[:, 0].abs() + first.value.abs()
    rounding = 400 * torch.finfo(first.value.dtype).eps * largest
    return bool(((last.value - first.value).abs() > 8 * sloped + rounding + 3e-4 * scale).any())


def _probe(lines: Problem, delta: Tensor) -> Probe:
    return lines.oracle.probe(lines.perturbed(delta), log_odds, lines.batch.y)


def _unexplained(first: Probe, last: Probe, move: Tensor) -> Tensor:
    return (last.value - first.value - dot(first.gradient + last.gradient, move) / 2).abs()


def _choose(first: Tensor, ours: Tensor, theirs: Tensor) -> Tensor:
    return torch.where(per_sample(first, ours), ours, theirs)

"""Perturbations that inputs in half precision can hold."""

import math

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..models.widening import HALVES
from ..threats.base import Threat
from ..threats.regions import Ball, Region

BISECTIONS = 10


def representable(region: Region, delta: Tensor, dtype: torch.dtype | None) -> Tensor:
    """δ, changed so that x + δ is a number of that type and still keeps to the budget.

    A sample that isn't of that type itself keeps its δ. It reaches the model through a cast, which
    is then part of the model.
    """
    if dtype is None or not region.continuous:
        return delta
    x, wanted = region.x, region.apply(delta)
    inner = _toward(wanted, x, dtype)
    if isinstance(region, Ball):
        inner = _filled(region, wanted, inner, dtype)
    return torch.where(_is_held(x, dtype), inner - x, delta)


def shortened(region: Region, delta: Tensor, dtype: torch.dtype | None) -> Tensor:
    """As `representable`, but no element of δ grows."""
    if dtype is None:
        return delta
    inner = _toward(region.apply(delta), region.x, dtype)
    return torch.where(_is_held(region.x, dtype), inner - region.x, delta)


def as_addend(delta: Tensor, clean: Batch, threat: Threat) -> Tensor:
    """δ in the type of the clean inputs, such that even a rounded x + δ keeps to the budget."""
    dtype = clean.x.dtype
    if dtype not in HALVES:
        return delta.to(dtype) if dtype.is_floating_point else delta
    delta = representable(threat.bind(clean.with_inputs(clean.x.to(delta.dtype))), delta, dtype)
    # No element grows, so the rounded sum goes no further than the exact one.
    return _toward(delta, torch.zeros_like(delta), dtype).to(dtype)


def _is_held(x: Tensor, dtype: torch.dtype) -> Tensor:
    return per_sample((x.to(dtype) == x).flatten(1).all(1), x)


def _toward(values: Tensor, origin: Tensor, dtype: torch.dtype) -> Tensor:
    """The nearest number of that type on the side of `origin`."""
    nearest = values.to(dtype)
    beyond = (nearest - origin).abs() > (values - origin).abs()
    return nearest.nextafter(origin.to(dtype)).where(beyond, nearest).to(values.dtype)


def _filled(ball: Ball, wanted: Tensor, inner: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds elements outwards while the budget lasts, those that are nearest to that first.

    Under L2 or L1, most elements move by less than one step of the type, and would not move at all.
    """
    outer = inner.to(dtype).nextafter(((wanted - inner).sign() * torch.inf).to(dtype)).to(inner)
    allowed = ((outer - ball.x).abs() <= ball.eps) & (ball.clip(outer - ball.x) == outer - ball.x)
    nearness = ((wanted - inner) / (outer - inner)).where(allowed & (wanted != inner), 0)
    if ball.order == math.inf:
        return outer.where(nearness > 0.5, inner)
    fits = per_sample(torch.ones_like(wanted.flatten(1)[:, 0]), wanted)
    for step in range(1, BISECTIONS + 1):
        tried = fits - 0.5**step
        within = ball.size(outer.where(nearness > tried, inner) - ball.x) <= 1
        fits = tried.where(per_sample(within, wanted), fits)
    return outer.where(nearness > fits, inner)
